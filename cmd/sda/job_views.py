"""How jobs look on a terminal. They come from the API, as JSON."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sda.output import console, facts, print_table, tinted


def _stages(job: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {stage}" for stage, count in job["stages"].items())


def print_jobs(jobs: Sequence[dict[str, Any]]) -> None:
    rows = [(job["id"], datetime.fromisoformat(job["created_at"]), job["user"], _stages(job)) for job in jobs]
    print_table(["Job", "Submitted", "User", "Files"], rows, "No jobs.")


def print_job(job: dict[str, Any]) -> None:
    def remarks(file: dict[str, Any]) -> str:
        found = [each["text"] for each in file["findings"] if each["level"] != "error"]  # an error is in the reason
        return " · ".join(filter(None, [file["reason"] or file["accession_id"], *found]))

    console.print(facts({"Job": job["id"], "User": job["user"], "Files": _stages(job), "Failed": job["failed"]}))
    console.print()
    rows = [(file["filepath"], tinted(file["stage"]), remarks(file)) for file in job["files"]]
    print_table(["Path", "Stage", "Accession ID or reason, and findings"], rows, "No files to list.")
