"""Makes Central EGA's messages about one file take effect in the journal's order.

For messages that name the same path, the column `after` in pipeline.py sees to that. The cases here depend on what the
messages say, so a handler asks before it acts, and is postponed while an earlier one has yet to take effect. A message
waits only for earlier ones, so no two can wait for each other. A dead letter holds up nothing. Nor does a mapping that
has been tried and waits for its files, which may be for ever.
"""

from collections.abc import Collection

from sda_common.central.messages import Accession, Cancel, Checksums, Ingest
from sda_common.database.connection import Sql
from sda_common.errors import Postponed

_EARLIER = "FROM tasks WHERE status = 'open' AND ($1::bigint IS NULL OR journal_id < $1)"
_MAPPINGS = f"""
    {_EARLIER} AND kind = 'mapping'
    AND journal_id > coalesce((SELECT mapping_order FROM datasets WHERE id = subject), 0)
"""
_IS_UNTRIED = "error_code IS DISTINCT FROM 'mapping_waits'"
_NAMES = "position(convert_to(to_json($2::text)::text, 'UTF8') IN body) > 0"

_UNTRIED_MAPPING_OF_FILE = f"""
    SELECT true {_MAPPINGS} AND {_IS_UNTRIED}
    AND ({_NAMES} OR subject IN (SELECT dataset_id FROM dataset_files WHERE accession_id = $2))
"""
_UNTRIED_MAPPING_OF_DATASET = f"SELECT true {_MAPPINGS} AND {_IS_UNTRIED} AND subject = $2"
_AWAITING_DATASETS = f"""
    SELECT subject FROM (
        SELECT DISTINCT ON (subject) subject, {_NAMES} AS names_it {_MAPPINGS} ORDER BY subject, journal_id DESC
    ) AS latest WHERE names_it
"""
_ACCESSIONS_AT_PATH = f"SELECT body {_EARLIER} AND kind = 'accession' AND inbox_path = $2"
# One that was discarded as a dead letter still has its error code.
_LATER_CANCELS = """
    SELECT tasks.body FROM journal JOIN tasks ON journal_id = journal.id
    WHERE journal.id > $1 AND journal.inbox_path = $2 AND kind = 'cancel' AND status = 'done' AND error_code IS NULL
"""
_CANCEL_OF_MEMBER = f"""
    SELECT true {_EARLIER} AND kind = 'cancel' AND EXISTS (
        SELECT FROM files WHERE files.inbox_path = tasks.inbox_path
        AND (accession_id = ANY($3) OR accession_id IN (SELECT accession_id FROM dataset_files WHERE dataset_id = $2))
    )
"""


async def postpone_behind_mappings(sql: Sql, journal_id: int | None, accession_id: str) -> None:
    if await sql.fetchval(_UNTRIED_MAPPING_OF_FILE, journal_id, accession_id):
        raise _comes_after("mapping")


async def postpone_behind_accessions(sql: Sql, journal_id: int | None, inbox_path: str, decrypted: Checksums) -> None:
    """`decrypted` is what the file is known to hold. An accession for other content is not about it."""
    for (body,) in await sql.fetch(_ACCESSIONS_AT_PATH, journal_id, inbox_path):
        if not Accession.model_validate_json(body).decrypted_checksums.contradicts(decrypted):
            raise _comes_after("accession")


async def postpone_behind_mappings_of_dataset(sql: Sql, journal_id: int | None, dataset_id: str) -> None:
    if await sql.fetchval(_UNTRIED_MAPPING_OF_DATASET, journal_id, dataset_id):
        raise _comes_after("mapping")


async def postpone_behind_cancels_of_members(
    sql: Sql, journal_id: int | None, dataset_id: str, accession_ids: Collection[str]
) -> None:
    """A mapping is about the files that it names, and those that it takes out of the dataset."""
    if await sql.fetchval(_CANCEL_OF_MEMBER, journal_id, dataset_id, accession_ids):
        raise _comes_after("cancel")


async def is_cancelled_since(sql: Sql, journal_id: int | None, inbox_path: str, trigger: Ingest) -> bool:
    cancels = [Cancel.model_validate_json(body) for (body,) in await sql.fetch(_LATER_CANCELS, journal_id, inbox_path)]
    return any(not cancel.encrypted_checksums.contradicts(trigger.encrypted_checksums) for cancel in cancels)


async def datasets_awaiting(sql: Sql, journal_id: int | None, accession_id: str) -> list[str]:
    """The datasets whose last mapping before this entry, or at all, names the file and has not been applied."""
    return [dataset_id for (dataset_id,) in await sql.fetch(_AWAITING_DATASETS, journal_id, accession_id)]


def _comes_after(kind: str) -> Postponed:
    return Postponed(f"an earlier {kind} from Central EGA comes first", at_most_seconds=10)
