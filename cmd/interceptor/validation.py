"""Making sense of what Central EGA sent, whatever its bytes are."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from sda_common import pipeline
from sda_common.central import confidential
from sda_common.central.messages import (
    AboutUpload,
    Accession,
    Cancel,
    DatasetOrder,
    Error,
    Ingest,
    Message,
)
from sda_common.errors import BadUpload, UploadProblem, complaint
from sda_common.json_limits import require_within_limits
from sda_common.pipeline import Kind
from sda_common.storage.layout import InboxLayout

_ROUTED: dict[str, tuple[type[Message], Kind]] = {
    "ingest": (Ingest, pipeline.TRIGGER),
    "cancel": (Cancel, pipeline.CANCEL),
    "accession": (Accession, pipeline.ACCESSION),
    "mapping": (DatasetOrder, pipeline.MAPPING),
    "release": (DatasetOrder, pipeline.DATASET_STATUS),
    "deprecate": (DatasetOrder, pipeline.DATASET_STATUS),
}
MAX_MESSAGE_BYTES = 16 * 2**20
_LONGEST_ECHO = 2**20


@dataclass(frozen=True)
class Reading:
    type: str | None = None
    kind: Kind | None = None
    """Of the task that it calls for."""
    outgoing: bytes | None = None
    """What to pass on, or for an invalid message what to answer. A large one takes less memory encoded."""
    inbox_path: str | None = None
    dataset_id: str | None = None
    owner: str = ""
    """The user or the dataset, whose tasks take turns with those of others."""
    complaint: str | None = None
    kept: bytes | None = None
    """What may be stored of it."""


def read(body: bytes, layout: InboxLayout) -> Reading:
    if len(body) > MAX_MESSAGE_BYTES:
        return Reading(complaint="it is larger than the limit of 16 MiB")
    try:
        require_within_limits(body)
    except ValueError as error:
        return Reading(complaint=str(error))
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return Reading(complaint="it is not JSON")
    if not isinstance(fields, dict):
        return Reading(complaint="it is not a JSON object")
    return replace(_reading_of(fields, layout), kept=confidential.known_part(fields))


def _reading_of(fields: dict[str, Any], layout: InboxLayout) -> Reading:
    kind = fields.get("type")
    if kind == "heartbeat" or kind in confidential.TYPES:
        return Reading(kind)
    if not isinstance(kind, str) or kind not in _ROUTED:
        named = f": {kind}" if isinstance(kind, str) and re.fullmatch(r"[a-z._]{1,32}", kind) else ""
        return _invalid(fields, f"its type is missing or unknown{named}")
    model, task_kind = _ROUTED[kind]
    try:
        message = model.model_validate(fields)
        path = layout.path_of(message.user, message.filepath) if isinstance(message, AboutUpload) else None
    except ValidationError as error:
        return _invalid(fields, complaint(error))
    except ValueError as error:
        return _invalid(fields, str(error))
    dataset_id = message.dataset_id if isinstance(message, DatasetOrder) else None
    return Reading(kind, task_kind, message.encode(), path, dataset_id, dataset_id or fields["user"])


def _invalid(fields: dict[str, Any], why: str) -> Reading:
    with suppress(KeyError, ValueError):
        reason = str(BadUpload(UploadProblem.BAD_REQUEST, why))
        answer = Error(user=fields["user"], filepath=fields["filepath"], reason=reason)
        if answer.user and answer.filepath and len(answer.encode()) <= _LONGEST_ECHO:
            return Reading(kind=pipeline.ERROR, outgoing=answer.encode(), complaint=why)
    return Reading(complaint=why)
