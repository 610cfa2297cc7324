"""How users, the inbox and reports look on a terminal."""

import shlex
from collections.abc import Sequence

from sda.output import console, facts, print_table, say
from sda_common.actions.inbox_removal import Removal
from sda_common.reports.activity import Report, Row
from sda_common.reports.inbox_items import InboxItem
from sda_common.reports.units import duration, size
from sda_common.reports.users import SHOWN, User, UserReport


def print_items(items: Sequence[InboxItem]) -> None:
    rows = [(item.user, item.filepath, item.kind, size(item.size), item.since, item.why) for item in items]
    print_table(["User", "Path", "Kind", "Size", "Since", "Why it is there"], rows, "Nothing in the inbox matches.")


def print_removals(results: Sequence[Removal]) -> None:
    rows = [(each.user, each.filepath, each.kind, size(each.size), each.result) for each in results]
    print_table(["User", "Path", "Kind", "Size", "Result"], rows, "Nothing in the inbox matches.")
    if removed := [each.size or 0 for each in results if each.removed]:
        say(f"Removed: {len(removed):,} ({size(sum(removed))}).")


def print_users(users: Sequence[User]) -> None:
    rows = [(user.name, size(user.inbox_bytes), user.last_upload, user.last_login) for user in users]
    print_table(["User", "In the inbox", "Last upload", "Last login"], rows, "No user matches.")


def print_user(user: UserReport) -> None:
    console.print(
        facts({"User": user.name, "In the inbox": size(user.inbox_bytes), "Quota": size(user.quota_bytes) or "none"})
    )
    console.print()
    states = [(each.state, each.files, size(each.bytes)) for each in user.states]
    print_table(["State", "Files", "Bytes"], states, "No upload of theirs has been announced.")
    if user.inbox:
        console.print()
        print_items(user.inbox)
    if len(user.inbox) == SHOWN:
        say(f"For all that is there: sda inbox list --user {shlex.quote(user.name)}", "dim")
    console.print()
    print_table(
        ["Job", "Submitted", "Summary"], [(job.id, job.created_at, job.summary) for job in user.jobs], "No jobs."
    )
    console.print()
    logins = [(each.at, each.address, each.method, each.accepted) for each in user.logins]
    print_table(["Login", "From", "Method", "Accepted"], logins, "No logins within 90 days.")


def print_report(report: Report) -> None:
    def cells(row: Row) -> list[object]:
        return [
            *(row.name, row.uploaded_files, size(row.uploaded_bytes), row.ready_files, size(row.ready_bytes)),
            *(row.rejected_files, size(row.rejected_bytes), duration(row.mean_seconds), duration(row.longest_seconds)),
        ]

    headings = [report.by.title(), "Uploaded", "Bytes", "Ready", "Bytes", "Rejected", "Bytes", "Mean time", "Longest"]
    rows = [*report.rows, report.total] if report.total and report.rows else report.rows
    print_table(headings, list(map(cells, rows)), "Nothing was uploaded, became ready or was rejected in this period.")
    if rows:
        say("The times are from trigger to completed.", "dim")
    if report.reasons:
        console.print()
        print_table(["Error code", "Rejected", "Reason"], report.reasons, "")
