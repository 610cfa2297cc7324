"""How jobs look on a terminal. They come from the API, as JSON."""

import sys
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sda.output import console, facts, print_table, progress, tinted
from sda.uploader.client import Client
from sda_common.errors import Outage, printable

_MOST_TOLD = 100


def _statuses(job: dict[str, Any]) -> str:
    counts = job["statuses"] | {"still changing": (job["run"] or {}).get("still_changing")}
    return ", ".join(f"{count:,} {stage}" for stage, count in counts.items() if count) or "none"


def watch(client: Client, job_id: str) -> None:
    """Wait for a job's end, which can take days. Meanwhile tell of each failure, apart from the command's output."""
    told: set[tuple[str, str]] = set()
    print(f"Waiting for the job {job_id}. Ctrl-C stops only the waiting.", file=sys.stderr)
    with progress("Ready or failed") as show:
        while True:
            try:
                job = client.call(f"jobs/{job_id}?only_failed=true&limit={_MOST_TOLD}")
            except Outage:
                show(0, 0, "The node does not answer")
                continue
            if job["done"]:
                return
            for path, reason in sorted({(file["filepath"], file["reason"]) for file in job["files"]} - told):
                print(printable(f"{path}: {reason}"), file=sys.stderr)
                told.add((path, reason))
            show(job["failed"] + job["stages"].get("ready", 0), total := sum(job["stages"].values()))
            time.sleep(0.5 + total / 20_000)


def print_jobs(jobs: Sequence[dict[str, Any]]) -> None:
    rows = [
        (
            job["id"],
            datetime.fromisoformat(job["created_at"]),
            job["user"],
            job["actor"],
            _statuses(job),
            job["summary"],
        )
        for job in jobs
    ]
    print_table(["Job", "Submitted", "User", "By", "Files", "Progress"], rows, "No jobs.")


def print_job(job: dict[str, Any]) -> None:
    def remarks(file: dict[str, Any]) -> str:
        found = [each["text"] for each in file["findings"] if each["level"] != "error"]  # an error is in the reason
        return " · ".join(filter(None, [file["summary"], *found]))

    run = job["run"] or {}
    of_run = {"Source": run.get("source"), "Filter": run.get("filter"), "Error": run.get("error")}
    console.print(
        facts(
            {
                "Job": job["id"],
                "User": job["user"],
                **of_run,
                "Files": _statuses(job),
                "Failed": job["failed"],
                "Progress": job["summary"],
            }
        )
    )
    console.print()
    rows = [(file["filepath"], tinted(file["status"]), file["turn"], remarks(file)) for file in job["files"]]
    print_table(["Path", "Status", "Whose turn", "Summary and findings"], rows, "No files to list.")
