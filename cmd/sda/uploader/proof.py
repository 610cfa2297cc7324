"""Having the node compare its checksum of each upload with ours, and open its header. A job does both."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any
from uuid import uuid4

from sda.uploader.client import Client
from sda_common.errors import SdaError

_FILES_IN_A_JOB = 20_000  # which fit in one request, however long their paths are
_SECONDS_WITHOUT_PROGRESS = 3600
_SLOWEST_BYTES_PER_SECOND = 50e6

Entry = dict[str, Any]


def turned_down(client: Client) -> dict[tuple[str, str], Entry]:
    """The user's files that the node will not take as they are, by path and checksum. A job would revive them."""
    files = (
        file for status in ("refused", "rejected", "cancelled") for file in client.pages("files", {"status": status})
    )
    return {(file["filepath"], file["encrypted_sha256"]): file for file in files if not file["newer_upload"]}


def submit(client: Client, checksums: Mapping[str, str]) -> list[str]:
    """Returns the IDs of the jobs."""
    jobs, remaining = [], iter(checksums.items())
    while files := [{"filepath": path, "sha256": sha256} for path, sha256 in islice(remaining, _FILES_IN_A_JOB)]:
        jobs.append(client.call("jobs", json.dumps({"files": files}, ensure_ascii=False).encode(), str(uuid4()))["id"])
    return jobs


def wait_for(client: Client, jobs: list[str], largest_file: int, show: Callable[[int], object]) -> None:
    """`show` is told how many files the node has yet to check."""
    patience = _SECONDS_WITHOUT_PROGRESS + largest_file / _SLOWEST_BYTES_PER_SECOND
    before, progressed, pause = None, time.monotonic(), 0.03
    while left := sum(client.call(f"jobs/{job}?limit=1")["unchecked"] for job in jobs):
        show(left)
        if left != before:
            before, progressed = left, time.monotonic()
        elif time.monotonic() > progressed + patience:
            raise SdaError(
                f"The node has not checked {left:,} of the files. Tell its helpdesk, and run this again later."
            )
        time.sleep(pause + left / 10_000)
        pause = min(pause * 1.1, 5)


def entries(client: Client, job: str) -> Iterator[Entry]:
    return client.pages(f"jobs/{job}", {}, within="files")


def flaw_of(entry: Entry) -> str | None:
    """A file that has failed for the node's own reasons has arrived as it should, if its header opens."""
    if entry["status"] in ("refused", "rejected", "cancelled", "replaced"):
        return str(entry["reason"] or entry["summary"])
    return None if entry["header_opens"] else "The node could not look at its header. Contact the helpdesk."
