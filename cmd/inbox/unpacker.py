"""Unpacking a bundle beside itself. It is judged whole before its first member is written."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import call

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from inbox.bundles import Member, members_of
from sda_common.central.messages import MAX_PATH_BYTES, is_path
from sda_common.concurrency import HelperThread
from sda_common.crypt4gh.header import MAGIC
from sda_common.errors import BadUpload, UploadProblem
from sda_common.settings import Settings
from sda_common.storage.base import Chunks, Missing, NotAFile, Reader, Storage, Taken
from sda_common.storage.digests import sha256_of
from sda_common.storage.layout import is_temporary
from sda_common.storage.spellings import composed

_SMALL_BYTES = 2**20


class BundleSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_BUNDLE_")

    max_files: int = Field(100_000, ge=1, description="The most files that a bundle may hold.")
    max_gb: float = Field(5000, gt=0, description="The most that they may add up to.")


@dataclass(frozen=True)
class Unpacker:
    inbox: Storage
    limits: BundleSettings

    @contextmanager
    def plan(self, bundle: Reader) -> Iterator[dict[str, Member]]:
        """Each member by its key in the inbox."""
        # Ciphertext does not shrink, so a bundle that is much smaller than its members is not what it claims to be.
        room = min(self.limits.max_gb * 1e9, 2 * bundle.entry.size)
        planned: dict[str, Member] = {}
        with members_of(bundle, self.limits.max_files) as members:
            for member in members:
                if (key := _key_of(member, bundle.entry.key)) in planned:
                    raise _bad(f"it holds {member.name} twice")
                planned[key] = member
                if len(planned) > self.limits.max_files:
                    raise _bad(f"it holds more than the limit of {self.limits.max_files:,} files")
                if (room := room - member.size) < 0:
                    raise _bad(f"it unpacks to more than twice its size, or the limit of {self.limits.max_gb:g} GB")
                if member.start(len(MAGIC)) != MAGIC:
                    raise BadUpload(UploadProblem.NOT_CRYPT4GH, member.name)
            if not planned:
                raise _bad("it holds no files")
            yield planned

    def unpack(self, planned: Mapping[str, Member]) -> None:
        """A member that is already there, byte for byte, counts as unpacked. So this can go on after a crash."""
        folders = {key[:at] for key in planned for at, char in enumerate(key) if char == "/"}
        if both := folders & planned.keys():
            raise _bad(f"{planned[min(both)].name} is both a file and a folder")
        wanted = {key: member for key, member in planned.items() if not self._is_unpacked(key, member)}
        # Writing a small member is mostly waiting for the storage, so several are read ahead and written at once.
        with HelperThread[Callable[[], None]](call, in_order=False) as writing:
            for key, member in wanted.items():
                if member.size <= _SMALL_BYTES:
                    writing.put(partial(self._write, key, member, iter(list(member.chunks()))))
                else:
                    self._write(key, member, member.chunks())

    def _write(self, key: str, member: Member, chunks: Chunks) -> None:
        try:
            self.inbox.write(key, member.size, chunks, exclusive=True)
        except Taken:
            raise _in_the_way(member) from None

    def _is_unpacked(self, key: str, member: Member) -> bool:
        try:
            with self.inbox.open(key) as there:
                if there.entry.size == member.size and sha256_of(there.chunks()) == sha256_of(member.chunks()):
                    return True
        except NotAFile:
            pass
        except Missing:
            return False
        raise _in_the_way(member)


def _key_of(member: Member, bundle_key: str) -> str:
    names = [name for name in member.name.split("/") if name not in ("", ".")]
    if member.name.startswith("/") or ".." in names or not names:
        raise _bad(f"{member.name} would leave the bundle's folder")
    key = composed("/".join([posixpath.dirname(bundle_key), *names]))
    if not is_path(key.partition("/")[2]) or is_temporary(key):
        raise _bad(f"{member.name} is a temporary name, is not UTF-8, or makes a path of over {MAX_PATH_BYTES:,} bytes")
    return key


def _bad(why: str) -> BadUpload:
    return BadUpload(UploadProblem.BAD_BUNDLE, why)


def _in_the_way(member: Member) -> BadUpload:
    return _bad(f"something else in your inbox is where {member.name} would go")
