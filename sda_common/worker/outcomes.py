"""What each outcome does to its task and the task's file. This is the one place that retries, or gives up."""

from datetime import timedelta
from enum import StrEnum
from uuid import UUID

from sda_common.database.statements import Changes, bulk_change, change
from sda_common.errors import BadUpload, Fault, NodeFault, NodeProblem, Outage, Postponed, describe
from sda_common.files import changes
from sda_common.states import State
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import Outcome, Task

_LONGEST_RETRY_SECONDS = 3600
_SECONDS_AFTER_OUTAGE = 10

_DONE = """
    UPDATE tasks SET status = 'done', lease = NULL, ended_at = clock_timestamp(),
        file_id = done.file_id, error_code = done.error_code, reason = done.reason
    FROM unnest($1::uuid[], $2::uuid[], $3::text[], $4::text[]) AS done (id, file_id, error_code, reason)
    WHERE tasks.id = done.id AND tasks.id = ANY($1)
"""
_DEAD = """
    UPDATE tasks SET status = 'dead', lease = NULL, ended_at = clock_timestamp(), file_id = $2, error_code = $3,
        reason = $4, attempts = $5
    WHERE id = $1
"""
# The longer a task has waited, the less often it is tried. One that was woken while it ran stays due.
_POSTPONE = """
    UPDATE tasks SET lease = NULL, starts = starts - 1, error_code = $2, reason = $3, due_at = CASE
        WHEN due_at > started_at THEN due_at ELSE now() + greatest(least((now() - created_at) / 4, $4), $5)
    END WHERE id = $1
"""
_RETRY = """
    UPDATE tasks SET lease = NULL, starts = starts - 1, error_code = 'retry', reason = $2, attempts = $3,
        due_at = now() + $4
    WHERE id = $1
"""


class Ending(StrEnum):
    DONE = "done"
    POSTPONED = "postponed"
    RETRIED = "retried"
    DEAD = "dead"


def conclude(task: Task, outcome: Outcome, settings: DaemonSettings) -> tuple[Ending, Changes]:
    """The changes that end this run of the task. The handler's own come after them."""
    file_id = outcome.file_id or task.file_id
    match error := outcome.error:
        case None:
            return Ending.DONE, _done(task, file_id, outcome.remark)
        case BadUpload() if _file_waits_for(task):
            return Ending.DONE, _done(task, file_id, None) + changes.reject(task.file, error)
        case Outage():
            return Ending.POSTPONED, _postpone(task, Postponed(str(error), _SECONDS_AFTER_OUTAGE, "outage"))
        case Postponed():
            return Ending.POSTPONED, _postpone(task, error)
        case Fault():
            return Ending.DEAD, _give_up(task, file_id, error, task.attempts)
        case _ if is_last_attempt(task, settings):
            fault = NodeFault(NodeProblem.ATTEMPTS_EXHAUSTED, describe(error))
            return Ending.DEAD, _give_up(task, file_id, fault, task.attempts + 1)
        case _:
            return Ending.RETRIED, _retry(task, describe(error), settings)


def deaths_left(task: Task, settings: DaemonSettings) -> float:
    """How many more workers may die with the task. One death is never enough: another task may have caused it."""
    return max(settings.max_attempts, 2) - (task.starts - 1)


def is_last_attempt(task: Task, settings: DaemonSettings) -> bool:
    return task.attempts + 1 >= settings.max_attempts


def _done(task: Task, file_id: UUID | None, remark: str | None) -> Changes:
    """Without a remark, the task keeps the reason why it had to wait."""
    return bulk_change(_DONE, task.id, file_id, "remark" if remark else None, remark or task.reason)


def _postpone(task: Task, why: Postponed) -> Changes:
    limits = timedelta(seconds=why.at_most_seconds), timedelta(seconds=why.at_least_seconds)
    return change(_POSTPONE, task.id, why.code, describe(why), *limits)


def _retry(task: Task, reason: str, settings: DaemonSettings) -> Changes:
    wait = min(settings.retry_seconds * 4 ** min(task.attempts, 20), _LONGEST_RETRY_SECONDS)
    retry = change(_RETRY, task.id, reason, task.attempts + 1, timedelta(seconds=wait))
    if not _file_waits_for(task):
        return retry
    detail = f"attempt {task.attempts + 1} of {settings.max_attempts}: {reason}"
    return retry + changes.note(task.file.id, "attempt failed", detail, task.correlation_id)


def _give_up(task: Task, file_id: UUID | None, fault: Fault, attempts: int) -> Changes:
    dead_letter = change(_DEAD, task.id, file_id, fault.problem.code, describe(fault), attempts)
    if isinstance(fault, NodeFault) and _file_waits_for(task):
        return dead_letter + changes.move(task.file, State.FAILED, fault)
    return dead_letter


def _file_waits_for(task: Task) -> bool:
    """Only the task's own file can fail with it. A message that names a path has none."""
    return task.loaded_file is not None and task.loaded_file.state == task.kind.state
