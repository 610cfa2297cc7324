"""What must be true after a chaos run. Each check returns the faults that it finds."""

import base64
from contextlib import closing, suppress

from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring
from sda_common.errors import SdaError
from sda_common.preservation import catalog
from sda_common.storage import load_storage
from sda_common.storage.base import Missing
from sda_common.storage.layout import file_id_of
from tests.harness.exports import exported_plaintext
from tests.harness.journey import read
from tests.harness.uploads import checksums

_MISCOUNTED = """
    SELECT state, backup_copy, sum(files) AS too_many
    FROM (SELECT state, backup_copy, files FROM tallies UNION ALL SELECT state, backup_copy, -1 FROM files) AS parts
    GROUP BY state, backup_copy HAVING sum(files) <> 0
"""
_COPIES_MISCOUNTED = """
    SELECT storage, part, sum(copies) AS too_many
    FROM (TABLE copy_tallies UNION ALL SELECT storage, part_of(condition, unwanted), -1, -size FROM copies) AS parts
    GROUP BY storage, part HAVING sum(copies) <> 0 OR sum(bytes) <> 0
"""


async def faults_in_answers(traffic):
    """From Central EGA's side alone."""
    faults = []
    for upload in traffic.uploads:
        announced = {message["operation"] for message in upload.received("inbox")}
        if announced != {"upload"} and (announced or not traffic.is_mapped(upload)):  # it may be cleared before that
            faults.append(f"{upload.key}: not announced as just an upload")
        if reason := traffic.reasons.get(upload.filepath):
            answers = upload.received("error", "verified", "completed")
            if not answers or any(reason not in answer.body.get("reason", "") for answer in answers):
                faults.append(f"{upload.key}: wanted '{reason}', got {[answer.body for answer in answers]}")
        elif errors := upload.received("error"):
            faults.append(f"{upload.key}: a good file was blamed: {errors[0]['reason']}")
        elif not upload.received("completed"):
            faults.append(f"{upload.key}: never completed")
    return faults or [
        f"{upload.key}: wrong answer {answer.body}"
        for upload in traffic.uploads
        for answer in upload.received("verified", "completed")
        if answer["decrypted_checksums"] != checksums(upload.plaintext)
        or answer.body.get("accession_id") not in (None, upload.accession_id)
    ]


async def faults_in_archive(rig, traffic):
    good = {upload.key: upload for upload in traffic.uploads if upload.plaintext}
    return (
        [f"{key}: left in the archive after the move" for key in await keys_in(rig.archive)]
        or await _faults_in_copies(rig, "archive-2", good)
        or await _faults_in_copies(rig, "backup", good)
        or [f"miscounted: {dict(row)}" for row in await rig.database.fetch(_MISCOUNTED)]
        or [f"copies miscounted: {dict(row)}" for row in await rig.database.fetch(_COPIES_MISCOUNTED)]
    )


async def faults_in_exports(rig, traffic):
    """Every file that Central EGA has ever been told is complete must come out again."""
    faults, keyring = [], Keyring.load(rig.node.env)
    for upload in (each for each in traffic.uploads if each.received("completed")):
        try:
            if await exported_plaintext(rig, upload.accession_id, keyring) != upload.plaintext:
                faults.append(f"{upload.key}: its export is not its plaintext")
        except SdaError as error:
            faults.append(f"{upload.key}: cannot be exported: {error}")
    return faults


async def faults_in_erasures(rig, traffic):
    """Nothing of an erased file may be in the database, in any storage or in any catalog."""
    faults, catalogs = [], rig.storage("catalog")
    headers = {upload.key: base64.b64encode(Header.parse(upload.content).raw) for upload in traffic.erased}
    for name in await in_thread(catalog.names_in, catalogs):
        with suppress(Missing):
            text = await in_thread(read, catalogs, name)
            faults += [f"{key}: its header is in {name}" for key, header in headers.items() if header in text]
    for upload in traffic.erased:
        query = "SELECT true FROM headers JOIN files ON id = file_id WHERE inbox_path = $1"
        places = {name: await upload.bodies(name) for name in rig.storages.of_role("archive", "backup")}
        places["inbox"] = await in_thread(rig.inbox.exists, upload.key)
        places["database"] = await rig.database.fetchval(query, upload.key)
        faults += [f"{upload.key}: erased, and still in the {name}" for name, is_there in places.items() if is_there]
    return faults


async def files_by_role(rig):
    """The IDs of the files whose bodies the archives and the backups really hold."""
    return {
        role: {file_id_of(key) for name in rig.storages.of_role(role) for key in await keys_in(rig.storage(name))}
        for role in ("archive", "backup")
    }


async def faults_in_what_was_kept(rig, kept):
    """`kept` is from before. A copy may have been replaced, but only by one of the same file."""
    still = await files_by_role(rig)
    return [f"{file_id}: gone from the {role}" for role in kept for file_id in kept[role] - still[role]]


async def faults_in_wrong_storages(rig, wrong_storages):
    faults = []
    for name, settings in wrong_storages:
        with closing(load_storage(name, rig.node.env | settings)) as storage:
            if await keys_in(storage) != {"stray"} or await in_thread(storage.read_mark, "stamp"):
                faults.append(f"{storage.location}: a wrong {name} was written to")
    return faults


async def faults_in_datasets(rig, traffic):
    faults = []
    for name, uploads in traffic.datasets.items():
        query = "SELECT accession_id FROM datasets JOIN dataset_files ON dataset_id = id WHERE id = $1 AND status = $2"
        wanted = {upload.accession_id for upload in uploads} - {upload.accession_id for upload in traffic.erased}
        if {row[0] for row in await rig.database.fetch(query, name, "released")} != wanted:
            faults.append(f"{name}: not released with its last list")
    kept = {upload.key for upload in traffic.uploads if not traffic.is_mapped(upload)}
    faults += [f"{key}: wrongly in or out of the inbox" for key in kept ^ await keys_in(rig.inbox)]
    # Until the inbox daemon has noticed each removal, it could yet announce one.
    unnoticed = await rig.database.fetch("SELECT inbox_path FROM inbox_entries WHERE inbox_path <> ALL($1)", kept)
    return faults + [f"{path}: its removal has not been noticed" for (path,) in unnoticed] or await faults_in_answers(
        traffic
    )


async def keys_in(storage):
    return {entry.key for entry in (await in_thread(storage.scan)).entries}


async def _faults_in_copies(rig, name, good):
    storage = rig.storage(name)
    query = """
        SELECT inbox_path, state, header, key FROM files LEFT JOIN headers ON headers.file_id = id
        LEFT JOIN copies ON copies.file_id = id AND storage = $1 WHERE erased_at IS NULL
    """
    rows = await rig.database.fetch(query, name)
    ready = {row["key"]: row for row in rows if row["state"] == "ready"}
    faults = [f"{row['inbox_path']}: left {row['state']}" for row in rows if row["state"] not in ("ready", "rejected")]
    if sorted(row["inbox_path"] for row in ready.values()) != sorted(good):
        faults.append("the ready files are not exactly the good uploads, once each")
    faults += [f"{key}: a body too many or too few" for key in await keys_in(storage) ^ ready.keys()]
    faults += [f"{partial.key}: an unfinished write" for partial in await in_thread(storage.partials)]
    query = "SELECT reason FROM tasks WHERE status = 'dead' OR attempts > 0"
    faults += [f"an attempt was used up: {row['reason']}" for row in await rig.database.fetch(query)]
    return faults or [
        f"{row['inbox_path']}: header and body are not the upload"
        for key, row in ready.items()
        if row["header"] + await in_thread(read, storage, key) != good[row["inbox_path"]].content
    ]
