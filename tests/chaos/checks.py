"""What must be true after a chaos run. Each check returns the faults that it finds."""

from sda_common.concurrency import in_thread
from sda_common.errors import Outage
from sda_common.storage.layout import body_key
from tests.harness.journey import read
from tests.harness.uploads import checksums


async def faults_in_answers(traffic):
    """From Central EGA's side alone."""
    faults = []
    for upload in traffic.uploads:
        if not (announced := upload.received("inbox")) or any(m["operation"] != "upload" for m in announced):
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
    try:
        return await _faults_in_archive(rig, {upload.key: upload for upload in traffic.uploads if upload.plaintext})
    except Outage as outage:
        return [str(outage)]


async def _faults_in_archive(rig, good):
    rows = await rig.database.fetch("SELECT * FROM files LEFT JOIN headers ON file_id = id")
    ready = {body_key(row["id"]): row for row in rows if row["state"] == "ready"}
    faults = [f"{row['inbox_path']}: left {row['state']}" for row in rows if row["state"] not in ("ready", "rejected")]
    if sorted(row["inbox_path"] for row in ready.values()) != sorted(good):
        faults.append("the ready files are not exactly the good uploads, once each")
    faults += [f"{key}: a body too many or too few" for key in await rig.bodies() ^ ready.keys()]
    for key in (None, *(body_key(row["id"]) for row in rows)):  # a restarted MinIO lists uploads only by their key
        faults += [f"{partial.key}: an unfinished write" for partial in await in_thread(rig.archive.partials, key)]
    query = "SELECT reason FROM outbox WHERE status = 'dead' OR attempts > 0"
    faults += [f"an attempt was used up: {row['reason']}" for row in await rig.database.fetch(query)]
    return faults or [
        f"{row['inbox_path']}: header and body are not the upload"
        for key, row in ready.items()
        if row["header"] + await in_thread(read, rig.archive, key) != good[row["inbox_path"]].content
    ]
