"""What NeIC's download service sees of the node."""

from pathlib import Path

import asyncpg
import pytest

FILES = """
    SELECT files.*, checksum FROM sda.files JOIN sda.file_dataset ON file_id = files.id
    JOIN sda.datasets ON datasets.id = dataset_id JOIN sda.checksums ON checksums.file_id = files.id
    WHERE datasets.stable_id = $1 AND source = 'UNENCRYPTED'
"""


async def test_the_views_show_only_the_ready_files_of_released_datasets_and_where_they_lie(workbench, user, dataset):
    shown, erased, unreleased, _ = await workbench.ready(user, "run/shown", "erased", "unreleased", "unmapped")
    await workbench.central.order("mapping", "EGAD00000000001", [unreleased, shown])
    await workbench.released(dataset, [shown, erased])
    await workbench.sda("files", "erase", erased.key, "--reason=x", "--yes", "--wait=0")
    service = workbench.login("download")

    [file] = await service.fetch(FILES, dataset)

    assert (file["stable_id"], file["submission_file_path"]) == (shown.accession_id, "run/shown")
    assert (
        bytes.fromhex(file["header"]) + Path(file["archive_location"], file["archive_file_path"]).read_bytes()
        == shown.content
    )
    assert (file["checksum"], file["decrypted_file_size"]) == ((await shown.rows())[0]["decrypted_sha256"], 1000)
    views = ("files", "datasets", "file_dataset", "checksums")
    assert [await service.fetchval(f"SELECT count(*) FROM sda.{view}") for view in views] == [1, 1, 1, 2]

    await workbench.central.order("deprecate", dataset)
    await workbench.work("mapper")
    assert [await service.fetchval(f"SELECT count(*) FROM sda.{view}") for view in views] == [0, 0, 0, 0]


async def test_the_service_can_read_no_table_and_change_nothing(workbench):
    service = workbench.login("download")
    tables = [
        name
        for (name,) in await workbench.database.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    ]
    assert "headers" in tables
    for statement in (*(f"SELECT FROM public.{table}" for table in tables), "DELETE FROM sda.datasets"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await service.execute(statement)
