"""Makes Central EGA's messages about one file take effect in the journal's order, though they take different queues.

A handler asks here before it acts, and is postponed while an earlier message about the same file has yet to have its
turn. A message waits only for earlier ones, so no two can wait for each other. One that the node has given up on holds
up nothing. Nor does a mapping that has had its turn and waits for its files, which may be for ever.
"""

import json
from collections.abc import Collection

from sda_common.database.connection import Sql
from sda_common.errors import Postponed
from sda_common.messaging.messages import Accession, Checksums

_OPEN = """
    FROM outbox JOIN journal ON journal.id = journal_id
    WHERE status IN ('unsent', 'sent') AND ($1::bigint IS NULL OR journal.id < $1)
"""
_MAPPINGS = f"""
    {_OPEN} AND routing_key = 'mappings' AND type = 'mapping'
    AND journal.id > coalesce((SELECT mapping_order FROM datasets WHERE id = dataset_id), 0)
"""
_IS_UNTRIED = "error_code IS DISTINCT FROM 'mapping_waits'"
_NAMES = """position(convert_to('"' || $2::text || '"', 'UTF8') IN outbox.body) > 0"""

_UNTRIED_MAPPING_OF_FILE = f"""
    SELECT true {_MAPPINGS} AND {_IS_UNTRIED}
    AND ({_NAMES} OR dataset_id IN (SELECT dataset_id FROM dataset_files WHERE accession_id = $2))
"""
_UNTRIED_MAPPING_OF_DATASET = f"SELECT true {_MAPPINGS} AND {_IS_UNTRIED} AND dataset_id = $2"
_AWAITING_DATASETS = f"""
    SELECT dataset_id FROM (
        SELECT DISTINCT ON (dataset_id) dataset_id, {_NAMES} AS names_it {_MAPPINGS}
        ORDER BY dataset_id, journal.id DESC
    ) AS latest WHERE names_it
"""
_ACCESSIONS_AT_PATH = f"SELECT outbox.body {_OPEN} AND type = 'accession' AND inbox_path = $2"
_CANCELS = f"{_OPEN} AND routing_key = 'cancel' AND NOT applied"
_CANCEL_AT_PATH = f"SELECT true {_CANCELS} AND inbox_path = $2"
_CANCEL_OF_MEMBER = f"""
    SELECT true {_CANCELS} AND EXISTS (
        SELECT FROM files WHERE files.inbox_path = journal.inbox_path
        AND (accession_id = ANY($3) OR accession_id IN (SELECT accession_id FROM dataset_files WHERE dataset_id = $2))
    )
"""


async def after_mappings(sql: Sql, journal_id: int, accession_id: str) -> None:
    if await sql.fetchval(_UNTRIED_MAPPING_OF_FILE, journal_id, accession_id):
        raise _not_its_turn("mapping")


async def after_accessions(sql: Sql, journal_id: int, inbox_path: str, decrypted: Checksums) -> None:
    """`decrypted` is what the file is known to hold. An accession for other content is not about it."""
    for (body,) in await sql.fetch(_ACCESSIONS_AT_PATH, journal_id, inbox_path):
        if not Accession.model_validate(json.loads(body)).decrypted_checksums.contradicts(decrypted):
            raise _not_its_turn("accession")


async def after_cancels(sql: Sql, journal_id: int | None, inbox_path: str) -> None:
    if await sql.fetchval(_CANCEL_AT_PATH, journal_id, inbox_path):
        raise _not_its_turn("cancel")


async def after_mappings_of_dataset(sql: Sql, journal_id: int | None, dataset_id: str) -> None:
    if await sql.fetchval(_UNTRIED_MAPPING_OF_DATASET, journal_id, dataset_id):
        raise _not_its_turn("mapping")


async def after_cancels_of_members(
    sql: Sql, journal_id: int | None, dataset_id: str, accession_ids: Collection[str]
) -> None:
    """A mapping is about the files that it names, and those that it takes out of the dataset."""
    if await sql.fetchval(_CANCEL_OF_MEMBER, journal_id, dataset_id, accession_ids):
        raise _not_its_turn("cancel")


async def datasets_awaiting(sql: Sql, journal_id: int | None, accession_id: str) -> list[str]:
    """The datasets whose last mapping before this entry, or at all, names the file and has not been applied."""
    return [dataset_id for (dataset_id,) in await sql.fetch(_AWAITING_DATASETS, journal_id, accession_id)]


def _not_its_turn(kind: str) -> Postponed:
    return Postponed(f"an earlier {kind} from Central EGA comes first", at_most_seconds=10)
