"""`sda upload`: send what the inbox lacks, and have the node prove all of it."""

import base64
import posixpath
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from typing import Any

from sda.uploader import proof
from sda.uploader.client import Client
from sda.uploader.history import History, HistoryFails, Sent
from sda.uploader.local_files import Failure, LocalFile, require_whole
from sda.uploader.s3_client import S3Client, S3Refusal
from sda.uploader.transfer import Destination, Transfer, plain_crc_of
from sda_common.errors import Outage, SdaError, UploadProblem
from sda_common.s3.access import S3Access
from sda_common.s3.signature import sha256_of

Progress = Callable[[str], AbstractContextManager[Callable[[int, int], object]]]
"""Shows a phase of the work, and is told how much of how much is done."""

_ON_THE_WAY = (UploadProblem.NOT_FOUND, UploadProblem.CHECKSUM_MISMATCH, UploadProblem.CHANGED)


@dataclass
class Result:
    sent: int = 0
    sent_bytes: int = 0
    """Of the local files that were sent, or were finished."""
    replaced: int = 0
    """Those that were sent under a name that an earlier run had sent too."""
    already_there: int = 0
    proven: int = 0
    failures: list[Failure] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    """They follow the files from here on."""
    standalone: bool = False
    """Whether the node has no Central EGA to submit them at."""


@dataclass(frozen=True)
class Options:
    parallel: int
    allow_cut: bool
    show_sending: Progress
    show_checking: Progress


def upload(client: Client, access: S3Access, files: Sequence[LocalFile], options: Options) -> Result:
    s3 = S3Client(access, client.settings.tls_context(), options.parallel)
    with closing(History(f"{client.settings.address}/{access.bucket}")) as history:
        unfinished = {sha256_of(upload_id): upload_id for upload_id in s3.patiently()(s3.unfinished)}
        info = client.call("/info")
        result = _Run(client, Destination(s3, history, _recipient_in(info), unfinished), options, files).run()
    return replace(result, standalone=info["standalone"])


def _recipient_in(info: dict[str, Any]) -> bytes:
    lines = base64.b64decode(info["public_key"]).split(b"\n")
    if len(lines) < 3:
        raise SdaError("The node has not published a key yet. Ask its helpdesk.")
    return base64.b64decode(lines[1])


class _Run:
    def __init__(self, client: Client, to: Destination, options: Options, files: Sequence[LocalFile]) -> None:
        self._client, self._to, self._options, self._files = client, to, options, files
        self._there: dict[LocalFile, Sent] = {}
        self._sent_now: set[LocalFile] = set()
        self._known = {file.filepath for file in files if (sent := to.history.get(file.filepath)) and sent.is_proven}
        self._turned_down = proof.turned_down(client)
        self._failures: dict[LocalFile, str] = {}
        self._lock = threading.Lock()
        self._bytes_done = 0

    def run(self) -> Result:
        self._send_all(self._files)
        jobs, lost = self._prove()
        if lost:  # they were sent in an earlier run, and have been removed or replaced in the inbox since
            self._to.history.forget(file.filepath for file in lost)
            self._send_all(lost)
            jobs, _ = self._prove()
        return Result(
            sent=len(self._sent_now),
            sent_bytes=sum(file.size for file in self._sent_now),
            replaced=sum(file.filepath in self._known for file in self._sent_now),
            already_there=len(self._there.keys() - self._sent_now),
            proven=len(self._there),
            failures=[Failure(file.path, self._failures[file]) for file in self._files if file in self._failures],
            jobs=jobs,
        )

    def _send_all(self, files: Sequence[LocalFile]) -> None:
        sizes, waiting, total = self._sizes_in_the_inbox(files), iter(files), sum(file.size for file in files)
        self._bytes_done = 0

        def next_file() -> LocalFile | None:
            with self._lock:
                return next(waiting, None)

        def work() -> None:
            for file in iter(next_file, None):
                self._take(file, sizes.get(file.filepath))

        with self._options.show_sending("Sending") as show:
            running = {_in_the_background(work) for _ in range(self._options.parallel)}
            while running:
                ended, running = futures.wait(running, 0.2, futures.FIRST_EXCEPTION)
                for each in ended:
                    each.result()
                show(self._bytes_done, total)

    def _sizes_in_the_inbox(self, files: Sequence[LocalFile]) -> dict[str, int]:
        """They are needed only for files that an earlier run may have sent, and did not live to see proven."""
        earlier = filter(None, (self._to.history.get(file.filepath) for file in files))
        doubtful = [sent.filepath for sent in earlier if sent.sha256 and not sent.is_proven]
        if not doubtful:
            return {}
        return self._to.s3.patiently()(self._to.s3.sizes, posixpath.commonpath(doubtful))

    def _take(self, file: LocalFile, size_in_the_inbox: int | None) -> None:
        self._failures.pop(file, None)
        try:
            if earlier := self._sent_before(file, size_in_the_inbox):
                self._there[file] = earlier
                return self._count(file.size)
            with open(file.path, "rb") as opened:
                if not (file.is_encrypted or self._options.allow_cut):
                    require_whole(opened, file.size)
                self._there[file] = Transfer(self._to, file, opened, self._count).run()
            self._sent_now.add(file)
        except OSError as error:
            self._failures[file] = f"It cannot be read: {error.strerror}."
        except SdaError as error:
            if isinstance(error, Outage | HistoryFails) or (isinstance(error, S3Refusal) and error.is_of_every_file):
                raise
            self._failures[file] = str(error)

    def _sent_before(self, file: LocalFile, size_in_the_inbox: int | None) -> Sent | None:
        """One that was proven may have left the inbox because it has been mapped to a dataset."""
        earlier = self._to.history.get(file.filepath)
        if not (earlier and earlier.sha256 and earlier.plain_size == file.size) or self._to.upload_id_of(earlier):
            return None
        if not (earlier.is_proven or earlier.size == size_in_the_inbox):
            return None
        if earlier.stamp != file.stamp:
            if earlier.plain_crc != plain_crc_of(file):
                return None
            self._to.history.put(replace(earlier, stamp=file.stamp))
        if at_the_node := self._turned_down.get((file.filepath, earlier.sha256)):
            if _is_cured_by_sending(file, at_the_node):
                return None
            raise SdaError(at_the_node["summary"])
        return earlier

    def _count(self, size: int) -> None:
        with self._lock:
            self._bytes_done += size

    def _prove(self) -> tuple[list[str], list[LocalFile]]:
        """Returns the jobs, and those of the files that fail which are worth sending again."""
        files = {file.filepath: file for file in sorted(self._there, key=lambda file: file.filepath)}
        checksums = {filepath: self._there[file].sha256 or "" for filepath, file in files.items()}
        jobs, lost = proof.submit(self._client, checksums), []
        with self._options.show_checking("The node is checking") as show:
            largest = max((file.size for file in files.values()), default=0)
            proof.wait_for(self._client, jobs, largest, lambda left: show(len(files) - left, len(files)))
        for entry in (entry for job in jobs for entry in proof.entries(self._client, job)):
            if (flaw := proof.flaw_of(entry)) and (file := files.get(entry["filepath"])):
                del self._there[file], checksums[file.filepath]
                self._failures[file] = flaw
                if entry["error_code"] and file not in self._sent_now and _is_cured_by_sending(file, entry):
                    lost.append(file)
        self._to.history.note_proven(checksums)
        return jobs, lost


def _is_cured_by_sending(file: LocalFile, at_the_node: proof.Entry) -> bool:
    """Unless it is the local file that is at fault. If we encrypt that, only its content can be."""
    if file.is_encrypted:
        return at_the_node["error_code"] in (None, *(problem.code for problem in _ON_THE_WAY))
    return bool(at_the_node["error_code"] != UploadProblem.FAULTY_CONTENT.code)


def _in_the_background(work: Callable[[], None]) -> "futures.Future[None]":
    """In a thread that does not keep the command from ending, as one of an executor's would while the node is away."""
    future = futures.Future[None]()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
