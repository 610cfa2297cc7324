"""The node's private keys, and reading key files."""

import base64
import codecs
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from crypt4gh import header as packets
from crypt4gh import sodium
from crypt4gh.keys import get_private_key, get_public_key
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from pydantic import Field, SecretStr

from sda_common.crypt4gh.header import Header, OpenHeader
from sda_common.errors import BadUpload, NodeFault, NodeProblem, SdaError, SettingError, UploadProblem
from sda_common.settings import Settings

KEY_SIZE = 32
_LARGEST_KEY_FILE = 4096  # what fits in any pipe


class KeySettings(Settings):
    private_keys: str = Field(
        description="Paths of the private keys (Crypt4GH, OpenSSH ed25519 or PKCS#8 X25519), separated by commas."
    )
    key_passphrase: SecretStr = Field(
        SecretStr(""), description="The keys' passphrase. If they have different ones, give one per line."
    )


def id_of(public_key: bytes) -> str:
    """A key goes by its public half, as that stands in a Crypt4GH public key file."""
    return base64.b64encode(public_key).decode()


def public_key_of(key_id: str) -> bytes:
    return base64.b64decode(key_id)


class Keyring:
    def __init__(self, private_keys: Sequence[bytes], paths: Sequence[str] = ()) -> None:
        ids = [id_of(bytes(sodium.derive_pk(key))) for key in private_keys]
        self._keys = dict(zip(ids, private_keys, strict=True))
        self.paths = dict(zip(ids, paths, strict=False))
        """Where each key was read from, by its ID."""

    @classmethod
    def load(cls, environment: Mapping[str, str] = os.environ) -> "Keyring":
        settings = KeySettings.load(environment=environment)
        paths = [path.strip() for path in settings.private_keys.split(",")]
        return cls([_read_key(Path(path), settings) for path in paths], paths)

    def only(self, key_id: str) -> "Keyring":
        return Keyring([self._keys[key_id]])

    def open_stored(self, header: bytes) -> OpenHeader:
        """Ingest opened this one once, so its uploader is not to blame if we cannot."""
        try:
            return self.open(Header.parse(header))
        except BadUpload as rejection:
            raise NodeFault(NodeProblem.KEY_MISSING) from rejection

    def open(self, header: Header) -> OpenHeader:
        """Decrypt the packets that are meant for any of our keys, and skip the others."""
        ours: list[bytes] = []
        opener = None
        for key_id, key in self._keys.items():  # an upload for two of our keys has each packet twice
            found = packets.decrypt(header.packets, [(0, key, None)])[0]
            ours += [bytes(packet) for packet in found if packet not in ours]
            opener = opener or (key_id if found else None)
        if not opener:
            raise BadUpload(UploadProblem.WRONG_KEY)
        return replace(OpenHeader.of(ours), key_id=opener)


def read_public_key(path: Path) -> bytes:
    try:
        content = _content_of(path)
        if b"BEGIN PUBLIC KEY" in content:
            loaded = load_pem_public_key(content)
            key = loaded.public_bytes_raw() if isinstance(loaded, X25519PublicKey) else b""
        else:
            with _as_file(content) as name:
                key = bytes(get_public_key(name))
    except OSError as error:
        raise SdaError(f"Cannot read {path}: {error.strerror}") from error
    except Exception:  # the libraries raise a different kind for each flaw
        key = b""
    if len(key) != KEY_SIZE:
        raise SdaError(f"{path} is not a Crypt4GH, OpenSSH ed25519 or OpenSSL X25519 public key.")
    return key


def _read_key(path: Path, settings: KeySettings) -> bytes:
    tried: list[str] = []

    def offer(passphrase: str) -> str:
        tried.append(passphrase)
        return passphrase

    try:
        content = _content_of(path)
    except OSError as error:
        raise SettingError(settings.variable("private_keys"), f"cannot read {path}: {error.strerror}") from None
    for passphrase in settings.key_passphrase.get_secret_value().splitlines() or [""]:
        # crypt4gh answers a wrong passphrase, or a damaged key, by printing a complaint and exiting.
        with suppress(SystemExit, ValueError, TypeError, UnsupportedAlgorithm), redirect_stderr(io.StringIO()):
            if len(key := _private_key_in(content, partial(offer, passphrase))) == KEY_SIZE:
                return key
    if tried:
        raise SettingError(settings.variable("key_passphrase"), f"does not unlock {path}")
    kinds = "a Crypt4GH, OpenSSH ed25519 or PKCS#8 X25519 private key"
    raise SettingError(settings.variable("private_keys"), f"{path} is not {kinds}")


def _private_key_in(content: bytes, passphrase: Callable[[], str]) -> bytes:
    if pkcs8 := re.search(rb"BEGIN (ENCRYPTED )?PRIVATE KEY", content):
        key = load_pem_private_key(content, passphrase().encode() if pkcs8[1] else None)
        return key.private_bytes_raw() if isinstance(key, X25519PrivateKey) else b""
    with _as_file(content) as name:
        return bytes(get_private_key(name, passphrase))


def _content_of(path: Path) -> bytes:
    """A key file, without the BOM that an editor may have added."""
    with path.open("rb") as file:
        return file.read(_LARGEST_KEY_FILE).removeprefix(codecs.BOM_UTF8)


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """A name under which crypt4gh can read a key, which is that of a pipe."""
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
