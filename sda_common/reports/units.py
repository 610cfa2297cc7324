"""Numbers as people read them."""

from datetime import UTC, datetime


def size(count: float | None) -> str:
    if count is None:
        return ""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.1f} {unit}" if count < 9.95 and unit != "B" else f"{count:,.0f} {unit}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def age(since: datetime | None) -> str:
    return duration((datetime.now(UTC) - since).total_seconds()) if since else ""


def up_or_down(is_up: bool | None) -> str:
    return "unknown" if is_up is None else "up" if is_up else "down"
