"""Refusing JSON that would take many times its own size in memory, before it is parsed."""

import re

_EMOJI = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")  # with one such character, Python gives each in its text 4 bytes


def require_within_limits(data: bytes, most_values: int = 1_000_000, most_mib_with_emoji: int = 4) -> None:
    """Raises ValueError. A key counts as a value, an object as two, and a comma or colon inside a text as one."""
    if data.count(b",") + data.count(b":") + data.count(b"[") + 2 * data.count(b"{") > most_values:
        raise ValueError(f"it has more than the limit of {most_values:,} values")
    if len(data) > most_mib_with_emoji * 2**20 and _EMOJI.search(data):
        raise ValueError(f"it has emoji or other characters beyond U+FFFF, and may then have {most_mib_with_emoji} MiB")
