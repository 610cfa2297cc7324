"""A header's framing, which needs no key, and the contents of its packets."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from crypt4gh import header as packets

from sda_common.errors import BadUpload, UploadProblem

MAGIC = b"crypt4gh"
MAX_HEADER_SIZE = 4 * 2**20
MAX_PACKETS = 1024
DATA_KEY_SIZE = 32

_START = struct.Struct("<8sII")
_LENGTH = struct.Struct("<I")


@dataclass(frozen=True)
class Header:
    """A header whose packets are still encrypted."""

    raw: bytes
    packets: tuple[bytes, ...]

    @classmethod
    def parse(cls, data: bytes | bytearray) -> "Header":
        """Read the header at the start of `data`. No length in it is trusted."""
        if not data:
            raise BadUpload(UploadProblem.EMPTY)
        if not MAGIC.startswith(data[: len(MAGIC)]):
            raise BadUpload(UploadProblem.NOT_CRYPT4GH)
        _require(data, _START.size)
        _, version, count = _START.unpack_from(data)
        if version != 1:
            raise BadUpload(UploadProblem.HEADER_INVALID, f"version {version} is not supported")
        if count == 0:
            raise BadUpload(UploadProblem.HEADER_INVALID, "it has no packets")
        if count > MAX_PACKETS:
            raise BadUpload(UploadProblem.HEADER_TOO_LARGE)

        found, end = [], _START.size
        for _ in range(count):
            start = end + _LENGTH.size
            _require(data, start)
            end += _LENGTH.unpack_from(data, end)[0]
            if end <= start:
                raise BadUpload(UploadProblem.HEADER_INVALID, "a packet is empty")
            _require(data, end)
            found.append(bytes(data[start:end]))
        return cls(bytes(data[:end]), tuple(found))


def _require(data: bytes | bytearray, size: int) -> None:
    if size > MAX_HEADER_SIZE:
        raise BadUpload(UploadProblem.HEADER_TOO_LARGE)
    if size > len(data):
        raise BadUpload(UploadProblem.HEADER_INCOMPLETE)


@dataclass(frozen=True)
class OpenHeader:
    """What a header tells its recipient. Never stored, sent or logged."""

    data_keys: tuple[bytes, ...] = field(repr=False)
    edit_list: tuple[int, ...] = ()
    key_id: str = field(default="", compare=False)
    """The first of our keys that opened it."""

    @classmethod
    def of(cls, decrypted_packets: Sequence[bytes]) -> "OpenHeader":
        try:
            key_packets, edit_packet = packets.partition_packets(decrypted_packets)
            # A packet may be padded, and the library takes the padding for a part of the key.
            data_keys = tuple(packets.parse_enc_packet(packet)[:DATA_KEY_SIZE] for packet in key_packets)
            edit_list = () if edit_packet is None else tuple(packets.parse_edit_list_packet(edit_packet))
        except ValueError:
            # The library's text can quote bytes of a decrypted packet.
            detail = "it has an unknown packet or cipher, a broken edit list, or two edit lists"
            raise BadUpload(UploadProblem.HEADER_INVALID, detail) from None
        if not data_keys or any(len(key) != DATA_KEY_SIZE for key in data_keys):
            raise BadUpload(UploadProblem.HEADER_INVALID, f"it needs data keys of {DATA_KEY_SIZE} bytes")
        return cls(data_keys, edit_list)

    def seal_for(self, recipient: bytes) -> bytes:
        """A new header with the same contents, which only the owner of the public key `recipient` can open."""
        plain = [packets.make_packet_data_enc(0, key) for key in self.data_keys]
        if self.edit_list:
            plain.append(packets.make_packet_data_edit_list(self.edit_list))
        writers = [(0, os.urandom(32), recipient)]
        return bytes(packets.serialize(sealed for packet in plain for sealed in packets.encrypt(packet, writers)))
