"""Crypt4GH files, good and bad, made with the crypt4gh package and none of our own code."""

import hashlib
import io
import os
from dataclasses import dataclass

from crypt4gh import header, lib, sodium

PLAIN = 65536
SEALED = PLAIN + 28


def key_pair():
    private = os.urandom(32)
    return private, bytes(sodium.derive_pk(private))


def key_packet(data_key):
    return header.make_packet_data_enc(0, data_key)


def edit_packet(*lengths):
    return header.make_packet_data_edit_list(lengths)


def make_header(packets, *recipients):
    keys = [(0, os.urandom(32), recipient) for recipient in recipients]
    return bytes(header.serialize(sealed for packet in packets for sealed in header.encrypt(packet, keys)))


def make_segment(plaintext, data_key):
    sealed = bytearray(len(plaintext) + 28)
    sodium.chacha20poly1305_encrypt(sealed, plaintext, data_key)
    return bytes(sealed)


def make_body(plaintext, *data_keys):
    pieces = (plaintext[at : at + PLAIN] for at in range(0, len(plaintext), PLAIN))
    return b"".join(make_segment(piece, data_keys[n % len(data_keys)]) for n, piece in enumerate(pieces))


def encrypt(plaintext, recipient):
    encrypted = io.BytesIO()
    lib.encrypt([(0, os.urandom(32), recipient)], io.BytesIO(plaintext), encrypted)
    return encrypted.getvalue()


def decrypt(encrypted, private_key):
    plaintext = io.BytesIO()
    lib.decrypt([(0, private_key, None)], io.BytesIO(encrypted), plaintext)
    return plaintext.getvalue()


def checksums(data, kinds=("sha256", "md5")):
    return [{"type": kind, "value": hashlib.new(kind, data).hexdigest()} for kind in kinds]


def flip(data, at):
    changed = bytearray(data)
    changed[at] ^= 0x20
    return bytes(changed)


@dataclass
class Case:
    content: bytes
    plaintext: bytes | None = None
    reason: str | None = None
    meant: bytes | None = None
    """What the uploader announced, if something else arrived."""


def cases(node):
    """One upload of each kind, by file name."""
    first, second, (_, stranger) = os.urandom(32), os.urandom(32), key_pair()
    text = os.urandom(4 * PLAIN + 999)
    keyed, body = [key_packet(first)], make_body(text, first)
    head = make_header(keyed, node)
    whole = head + body
    large_head = make_header([*keyed, edit_packet(*[1] * 400_000)], node)

    def plain(size):
        return Case(encrypt(data := os.urandom(size), node), data)

    return {
        **{f"size {size}": plain(size) for size in (1, PLAIN - 1, PLAIN, PLAIN + 1, 300 * PLAIN + 5)},
        **{name: plain(50) for name in ("a b/Åse #1 100%.cram", "x[0]*", "x0", "y?versionId=2", "y", "<b>&'\"+")},
        "empty, as a bare header": Case(head, b""),
        "empty, as one segment": Case(head + make_segment(b"", first), b""),
        "shared with a stranger": Case(make_header(keyed, stranger, node) + body, text),
        "two data keys": Case(make_header([*keyed, key_packet(second)], node) + make_body(text, second, first), text),
        "even edit list": Case(make_header([*keyed, edit_packet(5, PLAIN)], node) + body, text[5 : PLAIN + 5]),
        "odd edit list": Case(
            make_header([*keyed, edit_packet(0, 7, PLAIN)], node) + body, text[:7] + text[PLAIN + 7 :]
        ),
        "header longer than a read": Case(large_head + body, text[1::2]),
        "no bytes": Case(b"", reason="is empty"),
        "plain text": Case(b"@HD\tVN:1.6\n" * 9, reason="not a Crypt4GH file"),
        "for a stranger": Case(make_header(keyed, stranger) + body, reason="not encrypted for this node's key"),
        "cut in the header": Case(head[:-1], reason="header is incomplete"),
        "4 GiB packet": Case(head[:16] + (2**32 - 1).to_bytes(4, "little"), reason="header is too large"),
        "short data key": Case(make_header([key_packet(first[:16])], node) + body, reason="header is invalid"),
        "no data key": Case(make_header([edit_packet(1)], node) + body, reason="header is invalid"),
        "two edit lists": Case(make_header([*keyed, edit_packet(1), edit_packet(2)], node), reason="header is invalid"),
        "flipped bit": Case(flip(whole, len(head) + SEALED + 40), reason="segment is damaged"),
        "flipped bit in a discarded segment": Case(
            make_header([*keyed, edit_packet(0, 10)], node) + flip(body, -40), reason="segment is damaged"
        ),
        "cut in a segment": Case(whole[:-17], reason="damaged or cut short"),
        "cut in a nonce": Case(head + body[: SEALED + 11], reason="damaged or cut short"),
        "cut between segments": Case(head + body[: 2 * SEALED], reason="differs from the announced", meant=whole),
        "segments swapped": Case(
            head + body[SEALED : 2 * SEALED] + body[:SEALED] + body[2 * SEALED :],
            reason="differs from the announced",
            meant=whole,
        ),
    }
