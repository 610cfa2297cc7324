"""What may be stored or shown of a message: the known fields of the known types, and nothing else.

Central EGA's messages for a download service hold password hashes, and so may anything that is malformed or new.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from sda_common.json_limits import require_within_limits

TYPES = (
    "dac",
    "dac.dataset",
    "dac.members",
    "permission",
    "permission.deleted",
    "password.updated",
    "contact.updated",
    "keys.updated",
)
"""The messages for a download service. They are passed on unread."""

# It stands for a value of the wrong shape, and is as invalid as that was if the message is replayed.
_NOT_KEPT = {"not kept": True}


def _text(value: object) -> object:
    return value if isinstance(value, str | None) else _NOT_KEPT


def _texts(value: object) -> object:
    is_known = value is None or (isinstance(value, list) and all(isinstance(each, str) for each in value))
    return value if is_known else _NOT_KEPT


def _checksums(value: object) -> object:
    if isinstance(value, list) and len(value) < 100 and all(isinstance(each, dict) for each in value):
        return [{name: _text(each.get(name)) for name in ("type", "value")} for each in value]
    return None if value is None else _NOT_KEPT


_Fields = dict[str, Callable[[object], object]]
_UPLOAD: _Fields = {"type": _text, "user": _text, "filepath": _text}
_DATASET: _Fields = {"type": _text, "dataset_id": _text}
_FIELDS: dict[str | None, _Fields] = {
    "ingest": _UPLOAD | {"encrypted_checksums": _checksums},
    "cancel": _UPLOAD | {"encrypted_checksums": _checksums},
    "accession": _UPLOAD | {"accession_id": _text, "decrypted_checksums": _checksums},
    "mapping": _DATASET | {"accession_ids": _texts},
    "release": _DATASET,
    "deprecate": _DATASET,
    None: {"file_id": _text},  # a message between the daemons of the first release
}


def redact(body: bytes) -> bytes | None:
    """None if nothing of it is known."""
    try:
        require_within_limits(body)
        return known_part(json.loads(body))
    except (ValueError, RecursionError):
        return None


def known_part(fields: Any) -> bytes | None:
    if not (isinstance(fields, dict) and isinstance(kind := fields.get("type"), str | None)):
        return None
    kept = {name: keep(fields[name]) for name, keep in _FIELDS.get(kind, {}).items() if name in fields}
    with suppress(ValueError):  # a text that is not valid Unicode
        return to_json(kept) if kept else None
    return None
