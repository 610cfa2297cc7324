"""Keeps a message's odd properties from closing the connection that delivers it.

pamqp raises on a correlation ID or header that is not UTF-8, and on a timestamp out of range. That happens in the
connection's reader, before any handler, so the message would be delivered again for ever and block its queue.
"""

from collections.abc import Callable

from pamqp import decode
from pamqp.common import FieldValue

_Decoded = tuple[int, FieldValue]


def _or_else(strict: Callable[[bytes], _Decoded], lenient: Callable[[bytes], _Decoded]) -> Callable[[bytes], _Decoded]:
    def decoder(data: bytes) -> _Decoded:
        try:
            return strict(data)
        except (ValueError, OverflowError, OSError, RecursionError):
            return lenient(data)

    return decoder


def tolerate_odd_properties() -> None:
    decode.METHODS.update(
        shortstr=_or_else(decode.short_str, lambda data: (1 + data[0], data[1 : 1 + data[0]].decode(errors="replace"))),
        table=_or_else(decode.field_table, lambda data: (4 + int.from_bytes(data[:4]), {})),
        timestamp=_or_else(decode.timestamp, lambda _: (8, None)),
    )
