"""Giving a job an entry for each file of its submission."""

from dataclasses import dataclass

from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql
from sda_common.storage.layout import InboxLayout
from sda_common.submissions import Submission, with_tasks
from sda_common.worker.task import Outcome, Task

_ROWS_AT_ONCE = 5000

_JOB = "SELECT id, username, body FROM jobs WHERE id = $1::text::uuid AND NOT fanned_out"
_FAN_OUT = "UPDATE jobs SET fanned_out = true WHERE id = $1 AND NOT fanned_out RETURNING true"
_ADD = with_tasks("""
    INSERT INTO job_entries (job_id, is_pending, filepath, inbox_path, sha256, md5)
    SELECT $1, true, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[])
""")


@dataclass(frozen=True)
class FanOut:
    database: Database
    layout: InboxLayout

    async def fan_out(self, task: Task) -> Outcome:
        """This has a transaction of its own, since 100,000 entries would hold up other tasks' commits."""
        jobs = await self.database.fetch(_JOB, task.subject)
        if not jobs:
            return Outcome()
        [(job_id, user, body)] = jobs
        files = (await in_thread(Submission.parse, body)).files

        async def write(sql: Sql) -> None:
            if await sql.fetchval(_FAN_OUT, job_id):
                for start in range(0, len(files), _ROWS_AT_ONCE):
                    rows = [
                        (file.filepath, self.layout.path_or_none(user, file.filepath), file.sha256, file.md5)
                        for file in files[start : start + _ROWS_AT_ONCE]
                    ]
                    await sql.execute(_ADD, job_id, *zip(*rows, strict=True))

        await self.database.transact(write)
        return Outcome()
