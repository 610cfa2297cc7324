"""Refusing JSON that would take many times its own size in memory, before it is parsed."""

import re

_MOST_BYTES_WITH_EMOJI = 16 * 2**20
_EMOJI = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")  # with one such character, Python gives each in its text 4 bytes


def require_within_limits(data: bytes, most_values: int = 1_000_000) -> None:
    """Raises ValueError. An object counts as two values, and a comma inside a text as one."""
    if data.count(b",") + data.count(b"[") + 2 * data.count(b"{") > most_values:
        raise ValueError(f"it has more than the limit of {most_values:,} values")
    if len(data) > _MOST_BYTES_WITH_EMOJI and _EMOJI.search(data):
        raise ValueError("it is larger than 16 MiB, the limit for one with characters beyond U+FFFF, such as emoji")
