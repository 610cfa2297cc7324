"""Taking over a dataset. It follows the old system in each run, until Central EGA tells this node about it."""

from sda.imports.old_system import OldDataset, OldMember
from sda.imports.report import Finding, Kind, Report
from sda_common.database.connection import NO_TIME_LIMIT, Sql, lift_time_limits
from sda_common.files import changes
from sda_common.files.records import ERASED_IDS
from sda_common.preservation import deletion

# An order below that of every message marks what an import has set.
_OURS = """
    SELECT status, status_order < 0 OR status = 'registered' AS follows_status,
        mapping_order < 0 OR mapped_at IS NULL AS follows_list,
        ARRAY(SELECT accession_id FROM dataset_files WHERE dataset_id = id) AS members
    FROM datasets WHERE id = $1 FOR UPDATE
"""
# The node's own file with a member's accession ID must not be released in the place of another.
_LEFT_OUT = f"""
    SELECT accession_id FROM unnest($1::uuid[], $2::text[], $3::text[]) AS member (file_id, accession_id, checksum)
    WHERE accession_id IN ({ERASED_IDS}) OR (
        SELECT NOT bool_or(id = file_id OR coalesce(checksum IN (decrypted_sha256, decrypted_md5), false))
        FROM files WHERE files.accession_id = member.accession_id
    )
"""
_REGISTER = "INSERT INTO datasets (id) VALUES ($1) ON CONFLICT DO NOTHING"
_SET_STATUS = "UPDATE datasets SET status = $2, status_since = clock_timestamp(), status_order = -1 WHERE id = $1"
_SET_MAPPED = "UPDATE datasets SET mapped_at = clock_timestamp(), mapping_order = -1 WHERE id = $1"
_REMOVE = "DELETE FROM dataset_files WHERE dataset_id = $1 AND accession_id = ANY($2)"
_ADD = "INSERT INTO dataset_files SELECT $1, unnest($2::text[])"
_CLEAR = deletion.clear_uploads("accession_id = ANY($1)")


async def take_over(sql: Sql, dataset: OldDataset, report: Report) -> None:
    """A member whose file could not be imported stays on the list, so that an export says that it is missing."""
    await lift_time_limits(sql)
    wanted = {member.accession_id for member in dataset.members} - await _left_out(sql, dataset.members)
    ours = await sql.fetchrow(_OURS, dataset.id)
    status, follows_status, follows_list, members = ours or ("registered", True, True, [])
    added, removed = wanted - set(members), set(members) - wanted
    if added and not follows_list:
        detail = (
            f"Central EGA has given this node another list for it, without {len(added):,} of its files. That stays."
        )
        report.add(Finding(kind=Kind.CONFLICT, accession_id=dataset.id, name="a dataset", detail=detail))
        return
    changes_status, changes_list = follows_status and status != dataset.status, follows_list and bool(added or removed)
    if ours is None:
        report.summary.datasets += 1
    elif changes_status or changes_list:
        report.summary.changed_datasets += 1
    if report.summary.dry_run:
        return
    await sql.execute(_REGISTER, dataset.id)
    if changes_status:
        await sql.execute(_SET_STATUS, dataset.id, dataset.status)
    if changes_list:
        await sql.execute(_SET_MAPPED, dataset.id)
        await sql.execute(_REMOVE, dataset.id, removed, timeout=NO_TIME_LIMIT)
        await changes.bring_back(sql, added)
        await sql.execute(_ADD, dataset.id, added, timeout=NO_TIME_LIMIT)
        await sql.execute(_CLEAR, added, timeout=NO_TIME_LIMIT)


async def _left_out(sql: Sql, members: list[OldMember]) -> set[str]:
    """The accession IDs that have been erased, or that the node has for other content."""
    if not members:
        return set()
    return {row[0] for row in await sql.fetch(_LEFT_OUT, *zip(*members, strict=True), timeout=NO_TIME_LIMIT)}
