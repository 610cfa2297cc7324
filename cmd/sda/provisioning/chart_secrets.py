"""Giving each key of the chart's Secrets a value. One that the cluster has is never changed."""

import getpass
import secrets
import sys
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

import asyncssh
from crypt4gh.keys import c4gh
from pydantic import BaseModel

from sda.output_file import write_private
from sda.provisioning.kubernetes import Cluster
from sda.provisioning.logins import read_secret_file

_PASSPHRASE = "key-passphrase"


class Origin(StrEnum):
    KEPT = "kept"
    GENERATED = "generated"
    FILE = "from a file"
    TYPED = "typed in"
    MISSING = "missing"


class Key(BaseModel):
    secret: str
    key: str
    origin: Origin
    file: Path
    """Where its value is looked for."""


def complete(cluster: Cluster, needed: Mapping[str, Mapping[str, str]], folder: Path) -> Iterator[Key]:
    for name, paths in needed.items():
        secret = cluster.secret(name)
        present = secret.get("data", {})
        generated = [] if present else _make_key_pair(paths, folder / name)
        added = {}
        for key, path in sorted(paths.items()):
            file = folder / name / key
            origin, value = (Origin.KEPT, "") if key in present else _find_value(file, path)
            if value:
                added[key] = value
            yield Key(secret=name, key=key, origin=Origin.GENERATED if key in generated else origin, file=file)
        if added:
            cluster.add(secret, added)


def _find_value(file: Path, path: str) -> tuple[Origin, str]:
    """`path` is the name under which the pods see the value, which tells what it is for."""
    if file.exists() and (value := read_secret_file(file)):
        return Origin.FILE, value
    if path.startswith("logins/"):
        return Origin.GENERATED, secrets.token_hex(24)
    if path == "host-key":
        return Origin.GENERATED, asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()
    is_one_line = not (path.startswith("keys/") or path.endswith((".crt", ".key")))
    if is_one_line and sys.stdin.isatty() and (value := getpass.getpass(f"{file.parent.name}, {file.name}: ")):
        return Origin.TYPED, value
    return Origin.MISSING, ""


def _make_key_pair(paths: Mapping[str, str], folder: Path) -> list[str]:
    """Make a new node's key as files, so that the cluster never has the only copy. Returns the names of those."""
    private_keys = [key for key, path in paths.items() if path.startswith("keys/")]
    if len(private_keys) != 1 or (private := folder / private_keys[0]).exists():
        return []
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    made, passphrase = [private.name], ""
    for key in (key for key, path in paths.items() if path == _PASSPHRASE):
        if not (folder / key).exists():
            write_private(folder / key, secrets.token_hex(24))
            made.append(key)
        passphrase = read_secret_file(folder / key)
    c4gh.generate(private, folder / f"{private.name.removesuffix('.key')}.pub", passphrase.encode(), None)
    print(f"The node's new key pair is in {folder}. Keep a copy of it apart from the cluster.", file=sys.stderr)
    return made
