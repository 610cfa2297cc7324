"""Lists of files to submit, as people have them."""

import csv
import json
import re
from typing import Any

from sda_common import tables
from sda_common.errors import SdaError

_SUMMED = re.compile(r"(?:(?P<sha256>[0-9a-f]{64})|(?P<md5>[0-9a-f]{32})) [ *](?P<filepath>.+)", re.IGNORECASE)


def submission_in(data: bytes) -> dict[str, Any]:
    """From JSON, a table with a column `filepath`, the output of sha256sum or md5sum, or a path on each line."""
    try:
        text = data.decode("utf-8-sig")
        if re.match(r'\s*(\{|\[\s*["{\]])', text):
            given = json.loads(text)
            return given if isinstance(given, dict) else {"files": given}
        if (rows := tables.rows_of(text, "filepath")) is not None:
            return {"files": [{name: row.get(name, "") for name in ("filepath", "sha256", "md5")} for row in rows]}
    except UnicodeError:
        raise SdaError("The list is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise SdaError(f"The list cannot be read: {error}") from None
    lines = filter(None, (line.strip() for line in text.splitlines()))
    return {"files": [found.groupdict() if (found := _SUMMED.fullmatch(line)) else line for line in lines]}
