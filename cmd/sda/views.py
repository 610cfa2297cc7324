"""How files look on a terminal."""

from collections.abc import Sequence

from sda.lookup import FileView, Moment
from sda.output import console, facts, say, table

_ARROWS = {"event": "", "received": "<- ", "sent": "-> "}


def print_files(files: Sequence[FileView]) -> None:
    if not files:
        return say("No files.")
    rows = ((f.id, f.user, f.filepath, f.state, f.accession_id or f.reason) for f in files)
    console.print(table(["ID", "User", "Path", "State", "Accession ID or reason"], rows))


def print_file(file: FileView, timeline: Sequence[Moment]) -> None:
    summary = {
        "ID": file.id,
        "User": file.user,
        "Path": file.filepath,
        "State": file.state,
        "Since": file.state_since,
        "Reason": file.reason,
        "Accession ID": file.accession_id,
        "Correlation ID": file.correlation_id,
        "Upload size": file.size,
        "Upload SHA-256": file.encrypted_sha256,
        "Body SHA-256": file.body_sha256,
        "Plain size": file.decrypted_size,
        "Plain SHA-256": file.decrypted_sha256,
        "Plain MD5": file.decrypted_md5,
    }
    console.print(facts(summary))
    console.print()
    rows = ((moment.at, moment.actor, _ARROWS[moment.kind] + moment.what, moment.detail) for moment in timeline)
    console.print(table(["When", "Who", "What", "Detail"], rows))
