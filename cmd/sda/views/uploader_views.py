"""How files and uploads look on a terminal. They come as JSON, from the API or from the database alike."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID

from sda.output import console, facts, print_table, say, table, tinted
from sda_common.reports.units import size

if TYPE_CHECKING:
    from sda.uploader.upload import Result

Json = dict[str, Any]


def print_files(files: Sequence[Json], unfinished: Sequence[Json]) -> None:
    rows: list[Sequence[object]] = [
        (UUID(file["id"]), file["user"], file["filepath"], tinted(file["status"]), file["turn"], file["summary"])
        for file in files
    ]
    rows += [
        (
            None,
            each["user"],
            each["filepath"],
            tinted(each["status"]),
            each["turn"],
            f"{size(each['size'])} so far. {each['summary']}",
        )
        for each in unfinished
    ]
    print_table(["ID", "User", "Path", "Status", "Whose turn", "Summary"], rows, "No files.")


def head_of(file: Json) -> dict[str, object]:
    return {
        "User": file["user"],
        "Path": file["filepath"],
        "Status": tinted(file["status"]),
        "Summary": file["summary"],
        "Whose turn": file["turn"],
        "Newer upload": file["newer_upload"],
        "Since": datetime.fromisoformat(file["state_since"]),
    }


def print_own_file(file: Json) -> None:
    """What the API tells an uploader of it."""
    shown = {
        "ID": file["id"],
        "Accession ID": file["accession_id"],
        "Datasets": ", ".join(file["datasets"]) or None,
        "Upload size": file["size"],
        "Upload SHA-256": file["encrypted_sha256"],
        "Plain size": file["decrypted_size"],
        "Plain SHA-256": file["decrypted_sha256"],
        "Plain MD5": file["decrypted_md5"],
        "Findings": " · ".join(finding["text"] for finding in file["findings"]) or None,
        "Stuck": file["cause"],
        "Remedy": file["remedy"],
    }
    console.print(facts(head_of(file) | shown))
    console.print()
    console.print(
        table(["When", "What"], ((datetime.fromisoformat(each["at"]), each["what"]) for each in file["timeline"]))
    )


def print_upload(result: "Result") -> None:
    for failure in result.failures:
        say(f"{failure.path}: {failure.reason}", "red")
    say(f"Sent: {result.sent:,} ({size(result.sent_bytes)}). Already there: {result.already_there:,}.")
    if result.replaced:
        say(f"Of those that were sent, {result.replaced:,} replace an earlier upload of the same name.", "yellow")
    if result.proven:
        say(f"Proven: {result.proven:,}. The node has the same checksum for each, and can open its header.", "green")
        next_step = "the node ingests them" if result.standalone else "add them to a submission at Central EGA"
        say(f"Next, {next_step}. To follow them to their accession IDs:")
        for job in result.jobs:
            say(f"  sda jobs show {job} --watch")
    if result.failures:
        say(
            f"Failed: {len(result.failures):,}, as listed above. Mend those, and run the same command again.",
            "bold red",
        )
