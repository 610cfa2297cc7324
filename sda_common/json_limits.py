"""Refusing JSON that would take many times its own size in memory."""

import re
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

_EMOJI = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")  # with one such character, Python gives each in its text 4 bytes


def require_within_limits(data: bytes, most_values: int = 1_000_000, most_mib_with_emoji: int = 4) -> None:
    """Raises ValueError. A key counts as a value, an object as two, and a comma or colon inside a text as one."""
    if data.count(b",") + data.count(b":") + data.count(b"[") + 2 * data.count(b"{") > most_values:
        raise ValueError(f"it has more than the limit of {most_values:,} values")
    if len(data) > most_mib_with_emoji * 2**20 and _EMOJI.search(data):
        raise ValueError(f"it has emoji or other characters beyond U+FFFF, and may then have {most_mib_with_emoji} MiB")


class StrictModel(BaseModel):
    """Refuses a field that it does not know, in bounded memory."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, given: Any) -> Any:
        return with_known_fields(cls.model_fields, given)


def with_known_fields(known: Collection[str], given: Any) -> Any:
    """Left to itself, pydantic would build an error for each unknown key."""
    for name in given if isinstance(given, dict) else ():
        if name not in known:
            raise ValueError(f"{name[:100]} is not one of the fields {', '.join(known)}")
    return given
