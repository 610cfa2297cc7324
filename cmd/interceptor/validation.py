"""Making sense of what Central EGA sent, whatever its bytes are."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from sda_common import pipeline
from sda_common.central import confidential
from sda_common.central.messages import (
    AboutUpload,
    Cancel,
    CentralAccession,
    CentralDatasetOrder,
    Error,
    Ingest,
)
from sda_common.errors import BadUpload, UploadProblem, complaint
from sda_common.json_limits import require_within_limits
from sda_common.orders import MAX_MESSAGE_BYTES, JournalEntry, Order
from sda_common.storage.layout import InboxLayout

_MODELS: dict[str, type[Order]] = {
    "ingest": Ingest,
    "cancel": Cancel,
    "accession": CentralAccession,
    "mapping": CentralDatasetOrder,
    "release": CentralDatasetOrder,
    "deprecate": CentralDatasetOrder,
}
_LONGEST_ECHO = 2**20


def read(body: bytes, layout: InboxLayout) -> JournalEntry:
    if len(body) > MAX_MESSAGE_BYTES:
        return JournalEntry(complaint="it is larger than the limit of 16 MiB")
    try:
        require_within_limits(body)
    except ValueError as error:
        return JournalEntry(complaint=str(error))
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return JournalEntry(complaint="it is not JSON")
    if not isinstance(fields, dict):
        return JournalEntry(complaint="it is not a JSON object")
    return replace(_entry_of(fields, layout), kept=confidential.known_part(fields))


def _entry_of(fields: dict[str, Any], layout: InboxLayout) -> JournalEntry:
    kind = fields.get("type")
    if kind == "heartbeat" or kind in confidential.TYPES:
        return JournalEntry(kind)
    if not isinstance(kind, str) or kind not in _MODELS:
        named = f": {kind}" if isinstance(kind, str) and re.fullmatch(r"[a-z._]{1,32}", kind) else ""
        return _invalid(fields, f"its type is missing or unknown{named}")
    try:
        message = _MODELS[kind].model_validate(fields)
        path = layout.path_of(message.user, message.filepath) if isinstance(message, AboutUpload) else None
    except ValidationError as error:
        return _invalid(fields, complaint(error))
    except ValueError as error:
        return _invalid(fields, str(error))
    return JournalEntry.of(message, path)


def _invalid(fields: dict[str, Any], why: str) -> JournalEntry:
    with suppress(KeyError, ValueError):
        reason = str(BadUpload(UploadProblem.BAD_REQUEST, why))
        answer = Error(user=fields["user"], filepath=fields["filepath"], reason=reason)
        if answer.user and answer.filepath and len(answer.encode()) <= _LONGEST_ECHO:
            return JournalEntry(kind=pipeline.ERROR, outgoing=answer.encode(), complaint=why)
    return JournalEntry(complaint=why)
