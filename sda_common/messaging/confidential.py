"""Central EGA's messages for a download service. They hold password hashes, so their bodies are never kept."""

import json
import re
from contextlib import suppress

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

_MENTION = re.compile(rb"""type['"]\s*:[\['"\s]*(dac|permission|password|contact|keys)\b""", re.IGNORECASE)


def redact(body: bytes) -> bytes | None:
    """The body, or None if it is one of these messages, or seems to be a broken or newer one."""
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        body_type = json.dumps({"type": json.loads(body)["type"]}).encode()
        return None if _MENTION.search(body_type) else body
    return None if _MENTION.search(body) else body
