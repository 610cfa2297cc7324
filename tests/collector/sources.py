"""Giving a node sources, and running them."""

from contextlib import asynccontextmanager

import yaml

from sda_common.actions import source_runs
from sda_common.reports import jobs, sources
from tests.harness.waiting import eventually


async def configure(rig, **given):
    (fresh := rig.node.path / "sources.new").write_text(yaml.dump({"sources": given}))
    fresh.replace(rig.node.path / "sources.yaml")

    async def known():
        return {source.name for source in await sources.list_sources(rig.database)} == given.keys()

    await eventually(known)


@asynccontextmanager
async def configured(rig, **given):
    try:
        await configure(rig, **given)
        yield
    finally:
        await configure(rig)


async def finished(rig, job_id):
    async def look():
        report = await jobs.report(rig.database, job_id, None, None, 0)
        return report.run.finished_at and report

    return await eventually(look)


async def run(rig, name, pattern=None):
    return await finished(rig, (await source_runs.request_run(rig.database, name, pattern, None, "test")).id)


def outcome(report):
    """Each file's reason if it was not fetched, and None if it was."""
    assert report.run.error is None
    return {file.filepath: file.reason if file.stage == "refused" else None for file in report.files}


def delivery(rig, user, folder, path, size=1000):
    """A file at the partner, and the upload that it is to become."""
    upload = rig.new_upload(user, path, size)
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(upload.content)
    return upload


async def arrives_at_ready(upload):
    await upload.expect("inbox")
    await upload.ready()


def secret(folder, text):
    (path := folder / f"secret-{len(list(folder.iterdir()))}").write_text(f"{text}\n")
    return {"file": str(path)}
