"""How things look on a terminal."""

from collections.abc import Sequence
from itertools import zip_longest

from pydantic import BaseModel
from rich.text import Text

from sda.output import console, facts, print_table, say, table
from sda.views.erasure_views import print_receipts
from sda.views.uploader_views import head_of
from sda_common.actions.file_actions import ActionResult
from sda_common.reports.alerts import JudgedStatus
from sda_common.reports.dead_letters import DeadLetter, LetterReport
from sda_common.reports.diagnosis import FileReport, StuckGroup
from sda_common.reports.lookup import FileView
from sda_common.reports.status import RunningTask
from sda_common.reports.units import age, duration, size, up_or_down
from sda_common.reports.workers import Worker

_ARROWS = {"event": "", "received": "<- ", "sent": "-> "}


def _heading(field: str) -> str:
    return field.replace("_", " ").capitalize().replace("Id", "ID").replace(" id", " ID")


def _progress(job: RunningTask) -> str:
    done = f"{size(job.done)} of {size(job.size) or '?'}"
    return (
        done
        if job.seconds_left is None
        else f"{done}, {size(job.bytes_per_second)}/s, {duration(job.seconds_left)} left"
    )


def print_fields(record: BaseModel) -> None:
    console.print(facts({_heading(name): value for name, value in record}))


def print_records(records: Sequence[BaseModel]) -> None:
    headings = [_heading(name) for record in records[:1] for name, _ in record]
    print_table(headings, [[value for _, value in record] for record in records], "None.")


def print_files(files: Sequence[FileView]) -> None:
    rows = [(f.id, f.user, f.filepath, f.state, f.reason or f.accession_id) for f in files]
    print_table(["ID", "User", "Path", "State", "Accession ID or reason"], rows, "No files.")


def print_outcomes(outcomes: Sequence[ActionResult]) -> None:
    rows = [(f.id, f.user, f.filepath, f.state, f.result) for f in outcomes]
    print_table(["ID", "User", "Path", "Was", "Result"], rows, "No files.")


def print_letters(letters: Sequence[DeadLetter]) -> None:
    rows = [(letter.id, letter.died_at, letter.queue, letter.kind, letter.reason) for letter in letters]
    print_table(["ID", "Died", "Queue", "Kind", "Reason"], rows, "No dead letters.")


def print_letter(letter: LetterReport) -> None:
    left_out = ("story", "remedy") if letter.is_settled else ("story",)
    console.print(facts({_heading(name): value for name, value in letter if name not in left_out}))
    console.print()
    console.print(table(["When", "Who", "What", "Detail"], ((s.at, s.actor, s.what, s.detail) for s in letter.story)))


def print_file(file: FileReport) -> None:
    head = head_of(file.model_dump(mode="json")) | {"State": None if file.state == file.status else file.state}
    diagnosis = {
        "Stuck": file.cause,
        "Reason": None if file.reason == file.summary or file.status == "replaced" else file.reason,
        "Detail": None if file.detail == file.reason else file.detail,
        "Remedy": file.remedy,
    }
    console.print(facts(head | {"Progress": file.job and _progress(file.job)} | diagnosis | file.facts()))
    console.print()
    rows = ((moment.at, moment.actor, _ARROWS[moment.kind] + moment.what, moment.detail) for moment in file.timeline)
    console.print(table(["When", "Who", "What", "Detail"], rows))
    print_receipts([file.receipt] if file.receipt else [])


def print_status(status: JudgedStatus) -> None:
    for alert in status.alerts:
        say(f"{alert.level.title()}: {alert.detail}", "bold red" if alert.level == "fault" else "bold yellow")
        say(f"  {alert.fix}", "cyan")
    if not status.alerts:
        say("The node is well.", "green")
    console.print()

    heard, archive = status.last_heard_from_central, status.archive
    link: dict[str, object] = {
        "To Central EGA": up_or_down(status.link.outbound),
        "From Central EGA": up_or_down(status.link.inbound) + (f", last heard {age(heard)} ago" if heard else ""),
        "Oldest unsent message": duration(status.outbox_lag_seconds),
    }
    summary = ({"Mode": "standalone"} if status.standalone else link) | {
        "Dead letters": status.dead_letters,
        "Damaged files": f"{archive.damaged:,}"
        + f", {archive.unreadable:,} of them unreadable" * bool(archive.damaged),
        "Failed checks": archive.unchecked or None,
        "Imported, not yet proven": archive.unproven or None,
        "Without a backup": archive.without_backup,
        "Oldest fixity check": archive.oldest_check and f"{age(archive.oldest_check)} ago",
        "Last catalog": f"{age(archive.last_catalog)} ago" if archive.last_catalog else "none",
    }
    console.print(facts(summary))
    states = [(each.state, each.files, duration(each.oldest_seconds)) for each in status.states]
    queues = [(queue.name, queue.waiting, queue.consumers, queue.daemon) for queue in status.queues]
    workers: list[Sequence[object]] = [
        (worker.name, age(worker.started_at), worker.waiting_for or _lacking(worker) or "ready")
        for worker in status.workers
    ]
    workers += [
        (each.daemon, "", Text(f"not running: {each.consequence}", "red" if each.is_missed else "dim"))
        for each in status.absent
    ]
    jobs = [(f"{job.user}/{job.filepath}", job.worker, _progress(job)) for job in status.jobs]
    for headings, rows, if_empty in (
        (["State", "Files", "Oldest"], states, ""),
        (["Queue", "Waiting", "Consumers", "Daemon"], queues, "The queues cannot be seen."),
        (["Worker", "Up for", "Status"], workers, ""),
        (["Running task", "Worker", "Progress"], jobs, "No large file is being archived, verified or backed up."),
    ):
        console.print()
        print_table(headings, rows, if_empty)


def _lacking(worker: Worker) -> str:
    return "; ".join(f"goes on without the {name}" for name in worker.troubles)


def print_stuck(groups: Sequence[StuckGroup], offset: int, only_cause: str | None) -> None:
    if not groups:
        say(f"Nothing is stuck with the cause {only_cause}." if only_cause else "Nothing is stuck.", "green")
    for group in groups:
        say(f"{group.cause} ({group.count:,}): {group.meaning}", "bold red")
        for file, following in zip_longest(group.files, group.files[1:]):
            path = f"{file.user}/{file.filepath}  {file.state or 'no file yet'}"
            what = file.dataset_id or (path if file.user else "the whole node")
            say(f"  {what}, for {age(file.since)}")
            if not following or (following.detail, following.remedy) != (file.detail, file.remedy):
                if file.detail:
                    say(f"    {file.detail}", "dim")
                say(f"    Remedy: {file.remedy}", "cyan")
        if not group.files:
            say("  The offset is past all of them.", "dim")
        if (shown := offset + len(group.files)) < group.count:
            say(f"  and {group.count - shown:,} more: sda stuck --cause {group.cause} --offset {shown}", "dim")
        console.print()
