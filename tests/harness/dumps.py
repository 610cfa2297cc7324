"""Saving a node's database with pg_dump, and putting that back in its place."""

import asyncio

from sda.local import installer


async def _run(program, *arguments):
    prefix = await installer.installed(installer.POSTGRES_AND_RABBITMQ)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(prefix / "bin" / program, *arguments, stdout=pipe, stderr=pipe)
    _, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()


async def dump(rig, path):
    await _run("pg_dump", "--file", path, rig.node.postgres.url())
    return path


async def restore(rig, path):
    recreate = ["-cDROP DATABASE postgres WITH (FORCE)", "-cCREATE DATABASE postgres TEMPLATE template0"]
    await _run("psql", "-Xq", *recreate, rig.node.postgres.url(database="template1"))
    await _run("psql", "-Xq", "-vON_ERROR_STOP=1", "--single-transaction", "--file", path, rig.node.postgres.url())
