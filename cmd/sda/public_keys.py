from pathlib import Path

from crypt4gh.keys import get_public_key
from pydantic import Field, FilePath

from sda_common.crypt4gh.keys import KEY_SIZE, key_file
from sda_common.errors import SdaError
from sda_common.settings import Settings


class PublicKeySettings(Settings):
    public_key: FilePath = Field(description="The node's public key, which `sda inbox put` encrypts for.")


def read_public_key(path: Path) -> bytes:
    try:
        with key_file(path) as name:
            key = bytes(get_public_key(name))
    except OSError as error:
        raise SdaError(f"Cannot read {path}: {error.strerror}") from error
    except Exception:  # the library raises a different kind for each flaw
        key = b""
    if len(key) != KEY_SIZE:
        raise SdaError(f"{path} is not a Crypt4GH or OpenSSH ed25519 public key.")
    return key
