"""Judging another system's files: whether the node has them, whether their bodies are there, and their headers open."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from asyncpg import Record

from sda.imports.old_system import OldFile
from sda.imports.report import Kind, Report
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring, public_key_of
from sda_common.database.connection import Database
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import Storage
from sda_common.storage.names import role_of

_OURS = """
    SELECT id, accession_id, state, body_sha256, decrypted_sha256, decrypted_md5, backup_copy, erased_at
    FROM files WHERE id = ANY($1) OR accession_id = ANY($2)
"""
_KEYS = "SELECT current_key(), ARRAY(SELECT id FROM keys WHERE retired_at IS NULL ORDER BY published_at DESC)"


class StoredHeader(NamedTuple):
    header: bytes
    key_id: str
    resealed: bool


class NewFile(NamedTuple):
    old: OldFile
    header: StoredHeader
    archive: str


@dataclass
class Batch:
    """What can be imported of some files."""

    current_key: str | None
    files: list[NewFile] = field(default_factory=list)
    known: list[OldFile] = field(default_factory=list)
    backups: list[tuple[str, OldFile]] = field(default_factory=list)
    """By storage. These are of new files, and of known ones that have had no second copy."""


@dataclass(frozen=True)
class Examiner:
    database: Database
    storages: Mapping[str, Storage]
    keyring: Keyring
    report: Report

    async def examine(self, files: Sequence[OldFile]) -> Batch:
        [(current_key, published)] = await self.database.fetch(_KEYS)
        new, known, without_backup = await self._sort(files)
        batch = Batch(current_key, known=known)
        for file, archive in await self._locate(new, "archive"):
            if header := self._header_to_store(file, current_key, published):
                batch.files.append(NewFile(file, header, archive))
            await asyncio.sleep(0)  # the batch before this one is being written meanwhile
        for file, backup in await self._locate([each.old for each in batch.files] + without_backup, "backup"):
            batch.backups.append((backup, file))
        return batch

    async def _sort(self, files: Sequence[OldFile]) -> tuple[list[OldFile], list[OldFile], list[OldFile]]:
        """Those that are new, those that have been imported, and those of the latter that have no backup."""
        rows = await self.database.fetch(_OURS, [file.id for file in files], [file.accession_id for file in files])
        by_id, by_accession = {row["id"]: row for row in rows}, {row["accession_id"]: row for row in rows}
        new, known = [], []
        for file in files:
            same = by_id.get(file.id)
            ours = same or (by_accession.get(file.accession_id) if file.accession_id else None)
            if ours is None and self._is_finished(file):
                new.append(file)
            elif ours is not None and self._is_known(file, ours) and same:
                known.append(file)
        return new, known, [file for file in known if by_id[file.id]["backup_copy"] is None]

    def _is_finished(self, file: OldFile) -> bool:
        if not file.accession_id:
            if not file.is_cancelled:
                self.report.about(file, Kind.ON_ITS_WAY, file.progress or "")
            return False
        if not (file.body_sha256 and (file.decrypted_sha256 or file.decrypted_md5)):
            lacking = "its plaintext" if file.body_sha256 else "its body"
            self.report.about(file, Kind.NO_CHECKSUM, f"It has no checksum of {lacking}, so nothing could prove it.")
            return False
        return True

    def _is_known(self, file: OldFile, ours: Record) -> bool:
        """`ours` is the node's file with the same UUID, or else with the same accession ID."""
        if ours["erased_at"]:
            self.report.summary.erased_files += 1
            return False
        if ours["id"] == file.id and (file.is_cancelled or not file.accession_id):
            if ours["state"] == "ready":
                advice = f"Run `sda files cancel {file.id}`, or erase it."
                self.report.about(file, Kind.WITHDRAWN, f"It has been cancelled there since it was imported. {advice}")
            else:
                self.report.summary.known_files += 1
            return False
        kind = "decrypted_sha256" if file.decrypted_sha256 else "decrypted_md5"
        has_other_body = ours["id"] == file.id and ours["body_sha256"] != file.body_sha256
        if has_other_body or ours["accession_id"] != file.accession_id or ours[kind] != getattr(file, kind):
            detail = f"The node's file {ours['id']} has its ID, with other content or another accession ID."
            self.report.about(file, Kind.CONFLICT, detail)
            return False
        self.report.summary.known_files += 1
        return True

    async def _locate(self, files: Sequence[OldFile], role: str) -> list[tuple[OldFile, str]]:
        """Each file with the first storage of the role that has an object of its body's name and size."""
        keys = {file.id: file.key if role == "archive" else file.backup_key for file in files}
        names = [name for name in self.storages if role_of(name) == role]
        sizes = {name: await in_thread(self.storages[name].sizes_of, set(keys.values()) - {""}) for name in names}
        located = []
        for file in files:
            key = keys[file.id]
            found = {name: sizes[name][key] for name in names if key in sizes[name]}
            if right := next((name for name in found if found[name] == file.body_size), None):
                located.append((file, right))
            elif found:
                name, size = found.popitem()
                recorded = "no size" if file.body_size is None else f"{file.body_size:,}"
                detail = f"{key} in the {name} has {size:,} bytes, and the old database says {recorded}."
                self.report.about(file, Kind.WRONG_SIZE, detail)
            elif role == "archive":
                self.report.about(file, Kind.NO_BODY, f"{key or 'Its body'} is in none of: {', '.join(names)}.")
        return located

    def _header_to_store(self, file: OldFile, current_key: str | None, published: list[str]) -> StoredHeader | None:
        """One that is not for a key of the running node is encrypted anew, so that the daemons need no further key."""
        try:
            header = Header.parse(file.header)
            contents = self.keyring.open(header)
        except BadUpload as why:
            is_whole = why.problem is UploadProblem.WRONG_KEY
            detail = "No key in SDA_PRIVATE_KEYS opens its header." if is_whole else "Its header is missing or broken."
            self.report.about(file, Kind.BAD_HEADER, detail)
            return None
        if not current_key and (contents.key_id in published or not published):
            return StoredHeader(header.raw, contents.key_id, False)
        key_id = current_key or published[0]
        return StoredHeader(contents.seal_for(public_key_of(key_id)), key_id, True)
