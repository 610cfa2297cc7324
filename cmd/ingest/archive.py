"""Putting a file's body into the archive."""

import hashlib
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ingest.headers import read_header
from sda_common import tasks
from sda_common.central.messages import MAX_FILE_SIZE, Checksums
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import Header, OpenHeader
from sda_common.crypt4gh.keys import Keyring, public_key_of
from sda_common.database.keys import PublishedKeys
from sda_common.database.statements import Changes, bulk_change
from sda_common.errors import BadUpload, Fault, NodeFault, NodeProblem, Outage, UploadProblem
from sda_common.files import changes
from sda_common.files.digests import UploadDigests, UploadHasher, announced_digests
from sda_common.files.records import File
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.placement import Placement
from sda_common.preservation.storages import Storages
from sda_common.states import State
from sda_common.storage.base import Changed, Entry, Missing, NotAFile, Reader
from sda_common.storage.bodies import BodyReader
from sda_common.worker.task import Decision, LockedPath, Outcome, Task

# These say that the path no longer holds what was submitted, which is also how it looks once the node has cleared it.
_UPLOAD_IS_GONE = (
    UploadProblem.NOT_FOUND,
    UploadProblem.NOT_A_FILE,
    UploadProblem.CHANGED,
    UploadProblem.CHECKSUM_MISMATCH,
)

_STORE_HEADER = """
    INSERT INTO headers (file_id, header, key_id, resealed)
    SELECT * FROM unnest($1::uuid[], $2::bytea[], $3::text[], $4::boolean[]) ON CONFLICT DO NOTHING
"""


@dataclass
class _LargerThanKnown(Exception):
    """The upload was not there yet, or was smaller, when its task was added."""

    size: int


@dataclass(frozen=True)
class _Split:
    """An upload whose body has been written to the archive."""

    size: int
    header: Header
    contents: OpenHeader
    digests: UploadDigests

    @property
    def body_size(self) -> int:
        return self.size - len(self.header.raw)


@dataclass(frozen=True)
class Archiver:
    placement: Placement
    keyring: Keyring
    keys: PublishedKeys

    @property
    def storages(self) -> Storages:
        return self.placement.storages

    async def archive(self, task: Task) -> Outcome | Decision:
        """Store a submitted upload's body in the archive and its header in the database, and have it verified."""
        hashed = await announced_digests(self.storages.database, task.file.inbox_path)
        try:
            copy = await self._begin_copy(task)
            split = await in_thread(self._split, task, copy, hashed)
        except _LargerThanKnown as upload:
            return task.as_a_large_one(upload.size)
        except (BadUpload, Missing, Changed) as error:
            raise await self._whose_fault(task.file, _as_rejection(error)) from error

        async def record(path: LockedPath) -> Outcome:
            current_key = await path.read_once("SELECT current_key()")
            stored = copies.finish(replace(copy, size=split.body_size))
            return Outcome(stored + _store_header(task.file, split, current_key) + _move(task.file, split))

        return record

    async def _begin_copy(self, task: Task) -> Copy:
        try:
            return await self.placement.begin_copy(task, self.storages.writable("archive"), task.size)
        except Outage:
            await in_thread(self._look_at_upload, task.file)  # a bad one is not kept waiting for room
            raise

    def _look_at_upload(self, file: File) -> None:
        with self.storages["inbox"].open(file.inbox_path) as upload:
            _require_acceptable(upload.entry, file)
            self.keyring.open(read_header(upload))

    def _split(self, task: Task, copy: Copy, hashed: dict[str, UploadDigests]) -> _Split:
        with self.storages["inbox"].open(task.file.inbox_path) as upload:
            _require_acceptable(upload.entry, task.file)
            if upload.entry.size > tasks.LARGE and not task.is_large:
                raise _LargerThanKnown(upload.entry.size)
            header = read_header(upload)
            contents = self.keyring.open(header)
            digests = hashed.get(upload.entry.version)
            if digests and _are_enough(digests, task.file, header):
                self._copy_body(task, copy, upload, header)
            else:
                digests = self._copy_and_hash_body(task, copy, upload, header)
        return _Split(upload.entry.size, header, contents, digests)

    def _copy_body(self, task: Task, copy: Copy, upload: Reader, header: Header) -> None:
        archive, body = self.storages[copy.storage], BodyReader(upload, len(header.raw))
        if not archive.copy_within_server(copy.key, upload, body.offset, task.count):
            archive.write(copy.key, upload.entry.size - body.offset, task.track(body.chunks()), body.chunks)
        if task.is_large:  # NFS shows that another machine has written to a file only when that is opened again
            with suppress(Missing), self.storages["inbox"].open(upload.entry.key) as again:
                if again.entry.identity != upload.entry.identity:
                    raise Changed(upload.entry.key)

    def _copy_and_hash_body(self, task: Task, copy: Copy, upload: Reader, header: Header) -> UploadDigests:
        file, body = task.file, BodyReader(upload, len(header.raw))
        hasher = UploadHasher(with_md5=bool(file.announced_md5))
        hasher.update(memoryview(header.raw))

        def checked() -> Generator[memoryview, None, None]:
            """Raises instead of ending if the upload is not the announced one, so that nothing appears."""
            yield from hasher.passing(task.track(body.chunks()))
            digests = hasher.digests()
            if file.encrypted.contradicts(Checksums(sha256=digests.sha256, md5=digests.md5)):
                raise BadUpload(UploadProblem.CHECKSUM_MISMATCH)
            if not file.encrypted:
                _require_acceptable(self.storages["inbox"].stat(file.inbox_path), file)

        with closing(checked()) as chunks:
            self.storages[copy.storage].write(copy.key, upload.entry.size - body.offset, chunks, body.chunks)
        return hasher.digests()

    async def _whose_fault(self, file: File, rejection: BadUpload) -> Fault:
        """The uploader is blamed only when nothing on the node's side explains the trouble."""
        if rejection.problem is UploadProblem.WRONG_KEY:
            await self.keys.require_all()
        if rejection.problem in _UPLOAD_IS_GONE:
            archives = self.storages.witnesses()
            await self.storages.require_current_database("inbox", *archives)
            if rejection.problem is UploadProblem.NOT_FOUND and await copies.unrecorded(
                self.storages, archives, file.id
            ):
                return NodeFault(NodeProblem.HEADER_LOST)
        if not file.repairs:
            return rejection
        # The upload was good once, and it is the node that has lost its copy.
        if rejection.problem is UploadProblem.WRONG_KEY:
            return NodeFault(NodeProblem.ARCHIVE_DAMAGED, "no key of ingest opens the upload any more")
        if rejection.problem is UploadProblem.CHECKSUM_MISMATCH and await self._is_untouched(file):
            return NodeFault(NodeProblem.UPLOAD_DAMAGED)
        return NodeFault(NodeProblem.UPLOAD_GONE, rejection.problem.code)

    async def _is_untouched(self, file: File) -> bool:
        """Whether the inbox still has the version that was announced with the file's checksum."""
        announced = await announced_digests(self.storages.database, file.inbox_path)
        with suppress(Missing):
            digests = announced.get((await in_thread(self.storages["inbox"].stat, file.inbox_path)).version)
            return digests is not None and digests.sha256 == file.encrypted.sha256
        return False


def _are_enough(digests: UploadDigests, file: File, header: Header) -> bool:
    """Whether the inbox daemon's digests are of the announced upload, and are all that the trigger asks for.

    Ingest then hashes no body. Verify proves by the seal that the archive holds the very bytes that the inbox hashed.
    """
    has_that_header = digests.header_sha256 == hashlib.sha256(header.raw).hexdigest()
    return has_that_header and digests.sha256 == file.encrypted.sha256 and not (file.announced_md5 or file.repairs)


def _require_acceptable(upload: Entry, file: File) -> None:
    if upload.size > MAX_FILE_SIZE:
        raise BadUpload(UploadProblem.TOO_LARGE)
    # With no checksum to go by, only the version shows that these are the bytes that were submitted.
    if not file.encrypted and file.inbox_version not in (None, upload.version):
        raise BadUpload(UploadProblem.CHANGED)


def _as_rejection(error: BadUpload | Missing | Changed) -> BadUpload:
    match error:
        case NotAFile():
            return BadUpload(UploadProblem.NOT_A_FILE)
        case Missing():
            return BadUpload(UploadProblem.NOT_FOUND)
        case Changed():
            return BadUpload(UploadProblem.CHANGED)
    return error


def _store_header(file: File, split: _Split, current_key: str | None) -> Changes:
    # Once keys have been rotated, nothing is stored as it came: it may also be for a key that we no longer hold.
    header = split.contents.seal_for(public_key_of(current_key)) if current_key else split.header.raw
    return bulk_change(_STORE_HEADER, file.id, header, current_key or split.contents.key_id, bool(current_key))


def _move(file: File, split: _Split) -> Changes:
    return changes.move(
        file,
        State.ARCHIVED,
        size=split.size,
        encrypted_sha256=split.digests.sha256,
        body_size=split.body_size,
        body_sha256=split.digests.body_sha256,
        body_seal=split.digests.body_seal,
    )
