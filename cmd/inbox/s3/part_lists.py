"""Checking the list of parts with which a client completes an upload, and what it says of the whole."""

import base64
import json
from collections.abc import Mapping, Sequence

from asyncpg import Record

from inbox.s3.errors import S3Error
from sda_common.central.messages import MAX_FILE_SIZE
from sda_common.errors import UploadProblem
from sda_common.s3.checksums import CRCS

SMALLEST_PART = 5 * 2**20


def chosen_parts(listed: Sequence[tuple[int, str]], stored: Sequence[Record]) -> list[Record]:
    """Raises unless the numbers and ETags name stored parts that can be joined."""
    by_number, numbers = {row["number"]: row for row in stored}, [number for number, _ in listed]
    if numbers[:1] != [1] or numbers != sorted(set(numbers)):
        raise S3Error("InvalidPartOrder", "The parts have to be listed in rising order, from number 1.")
    for number, etag in listed:
        if number not in by_number or by_number[number]["etag"] != etag:
            raise S3Error("InvalidPart", f"Part {number} has not arrived, or has another ETag. Send it again.")
    parts = [by_number[number] for number in numbers]
    if any(part["size"] < SMALLEST_PART for part in parts[:-1]):
        raise S3Error("EntityTooSmall", "Every part but the last needs at least 5 MiB.")
    if sum(part["size"] for part in parts) > MAX_FILE_SIZE:
        raise S3Error("EntityTooLarge", UploadProblem.TOO_LARGE.sentence)
    return parts


def check_whole(parts: Sequence[Record], headers: Mapping[str, str]) -> None:
    """A client may give the size and the CRC of the whole file. That CRC follows from those of the parts."""
    size = sum(part["size"] for part in parts)
    if headers.get("x-amz-mp-object-size", str(size)) != str(size):
        raise S3Error("InvalidRequest", f"The parts have {size:,} bytes, which is not the file's size. Send it again.")
    for kind in CRCS:
        promised = headers.get(f"x-amz-checksum-{kind}", "").partition("-")[0]  # the number of parts may follow
        if promised and promised not in _crcs_of(parts, kind):
            advice = "It may have changed while it was sent. Send it again."
            raise S3Error("BadDigest", f"The file does not have its {kind} checksum. {advice}")


def _crcs_of(parts: Sequence[Record], kind: str) -> list[str]:
    """S3 has two kinds: the CRC of the file's bytes, and the CRC of its parts' CRCs."""
    of_bytes, of_crcs = CRCS[kind](), CRCS[kind]()
    for part in parts:
        if not (given := json.loads(part["checksums"]).get(f"x-amz-checksum-{kind}")):
            raise S3Error("InvalidRequest", f"To have the file's {kind} checked, send that of each part too.")
        of_bytes.append(crc := base64.b64decode(given), part["size"])
        of_crcs.update(crc)
    return [base64.b64encode(each.digest()).decode() for each in (of_bytes, of_crcs)]
