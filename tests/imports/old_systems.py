"""Archives as the other systems leave them: bodies in a folder, and the columns of their databases that are read."""

import hashlib
import os
from dataclasses import dataclass
from uuid import UUID, uuid4

from sda_common.crypt4gh.header import Header
from tests.harness.uploads import encrypt
from tests.harness.workbench import connect


@dataclass
class Stored:
    id: UUID
    accession_id: str
    plaintext: bytes
    header: bytes
    body: bytes
    key: str


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class OldSystem:
    """Its archive is the node's archive-2, and its backup the node's backup-2. Both are read-only."""

    def __init__(self, bench, url):
        self.bench, self.url, self.database = bench, url, connect(url)
        self.archive, self.backup = bench.folder / "archive-2", bench.folder / "backup-2"

    @classmethod
    async def beside(cls, bench):
        old = cls(bench, await bench.other_database())
        await old.database.execute(cls.SCHEMA)
        for name in ("archive-2", "backup-2"):
            await bench.add_storage(name, read_only=True)
        return old

    async def run_import(self, *options, **settings):
        return await self.bench.sda("import", self.NAME, "--from", self.url, "--json", *options, **settings)

    def store(self, recipient=None):
        file_id, plaintext = uuid4(), os.urandom(1000)
        content = encrypt(plaintext, recipient or self.bench.public_key)
        header, accession_id = Header.parse(content).raw, f"EGAF{file_id.int % 10**11:011}"
        key = self.key_of(file_id, accession_id)
        for folder in (self.archive, self.backup):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(content[len(header) :])
        return Stored(file_id, accession_id, plaintext, header, content[len(header) :], key)


class Neic(OldSystem):
    NAME = "neic"
    SCHEMA = """
        CREATE SCHEMA sda;
        CREATE TABLE sda.dbschema_version AS SELECT 24 AS version;
        CREATE TABLE sda.files (
            id uuid, stable_id text, submission_user text, submission_file_path text, submission_file_size bigint,
            archive_file_path text, archive_file_size bigint, decrypted_file_size bigint, header text,
            backup_path text, created_at timestamptz DEFAULT now()
        );
        CREATE TABLE sda.checksums (file_id uuid, source text, checksum text, type text DEFAULT 'SHA256');
        CREATE TABLE sda.file_event_log (file_id uuid, event text, id serial, started_at timestamptz DEFAULT now());
        CREATE TABLE sda.datasets (stable_id text UNIQUE, id serial);
        CREATE TABLE sda.file_dataset (file_id uuid, dataset_id integer);
        CREATE TABLE sda.dataset_event_log (
            dataset_id text, event text, id serial, event_date timestamptz DEFAULT now()
        );
    """

    def key_of(self, file_id, accession_id):
        return str(file_id)

    async def add(self, path, event="ready", recipient=None, **columns):
        file = self.store(recipient)
        await self.database.execute(
            "INSERT INTO sda.files VALUES ($1, $2, 'ann@example.org', $3, $4, $5, $6, $7, $8)",
            *(file.id, file.accession_id, path, len(file.header + file.body), file.key, len(file.body)),
            *(len(file.plaintext), file.header.hex()),
        )
        parts = {"UPLOADED": file.header + file.body, "ARCHIVED": file.body, "UNENCRYPTED": file.plaintext}
        for source, data in parts.items():
            await self.database.execute("INSERT INTO sda.checksums VALUES ($1, $2, $3)", file.id, source, sha256(data))
        await self.log(file, "registered", event)
        await self.change(file, **columns)
        return file

    async def change(self, file, **columns):
        for column, value in columns.items():
            await self.database.execute(f"UPDATE sda.files SET {column} = $2 WHERE id = $1", file.id, value)

    async def log(self, file, *events):
        await self.database.execute("INSERT INTO sda.file_event_log SELECT $1, unnest($2::text[])", file.id, events)

    async def map(self, dataset, files, *events):
        await self.database.execute("INSERT INTO sda.datasets VALUES ($1) ON CONFLICT DO NOTHING", dataset)
        members = "INSERT INTO sda.file_dataset SELECT unnest($2::uuid[]), id FROM sda.datasets WHERE stable_id = $1"
        await self.database.execute(members, dataset, [file.id for file in files])
        await self.database.execute("INSERT INTO sda.dataset_event_log SELECT $1, unnest($2::text[])", dataset, events)


class LocalEga(OldSystem):
    NAME = "localega"
    SCHEMA = """
        CREATE SCHEMA private;
        CREATE TABLE file_table (
            stable_id text, filesize bigint, display_name text,
            created_at timestamptz DEFAULT now(), edited_at timestamptz DEFAULT now()
        );
        CREATE TABLE private.file_table (
            stable_id text, relative_path text, header bytea, payload_size bigint, payload_checksum text,
            decrypted_checksum text
        );
        CREATE TABLE dataset_table (stable_id text, is_released boolean, is_deprecated boolean);
        CREATE TABLE dataset_file_table (dataset_stable_id text, file_stable_id text);
    """

    def key_of(self, file_id, accession_id):
        return "/".join(accession_id[at : at + 3] for at in range(0, 15, 3))

    async def add(self, name, dataset, checksum="sha256"):
        file = self.store()
        await self.database.execute(
            "INSERT INTO file_table VALUES ($1, $2, $3)", file.accession_id, len(file.header + file.body), name
        )
        await self.database.execute(
            "INSERT INTO private.file_table VALUES ($1, $2, $3, $4, $5, $6)",
            *(file.accession_id, file.key, file.header, len(file.body), sha256(file.body)),
            hashlib.new(checksum, file.plaintext).hexdigest(),
        )
        await self.database.execute("INSERT INTO dataset_file_table VALUES ($1, $2)", dataset, file.accession_id)
        return file
