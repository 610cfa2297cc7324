"""Taking a submission, which becomes a job."""

import asyncio
import hashlib

from sda_common import pipeline
from sda_common.database.connection import Database
from sda_common.errors import SdaError
from sda_common.reports import jobs
from sda_common.reports.jobs import Job
from sda_common.submissions import Submission

_CREATE = f"""
    WITH job AS (
        INSERT INTO jobs (username, actor, idempotency_key, body, size, inspectors) VALUES ($1, $2, $3, $4, $5, $6)
        ON CONFLICT DO NOTHING RETURNING id
    ), task AS (
        INSERT INTO tasks (kind, owner, subject) SELECT '{pipeline.SUBMISSION.name}', $1, id::text FROM job
    )
    TABLE job
"""
_EARLIER = (
    "SELECT id, CASE WHEN sha256(body) <> $3 THEN body END FROM jobs WHERE username = $1 AND idempotency_key = $2"
)


class KeyReused(SdaError):
    pass


async def submit_job(
    database: Database, user: str, body: bytes, size: int, inspectors: list[str], key: str | None, actor: str
) -> Job:
    """Store a submission of `size` files for the inbox daemon to fan out. With a key that was used, return that job."""
    job_id = await database.fetchval(_CREATE, user, actor, key, body, size, inspectors)
    if not job_id:
        [(job_id, earlier)] = await database.fetch(_EARLIER, user, key, hashlib.sha256(body).digest())
        if earlier and await asyncio.to_thread(lambda: _digest_of(earlier) != _digest_of(body)):
            raise KeyReused(f"The idempotency key has been used for another submission, the job {job_id}.")
    return await jobs.get(database, job_id, user)


def _digest_of(body: bytes) -> bytes:
    """Of what a submission says, however it is spelt. Two large ones do not fit in memory together."""
    submission = Submission.parse(body)
    digest = hashlib.sha256(repr((submission.user, submission.inspectors)).encode())
    for file in submission.files:
        digest.update(repr(file).encode())
    return digest.digest()
