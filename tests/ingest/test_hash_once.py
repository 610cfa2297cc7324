"""Ingest hashes no body that the inbox daemon has hashed, and verify proves that it was right not to."""

import hashlib
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sda_common import tasks
from sda_common.actions import file_actions
from sda_common.files.digests import UploadHasher
from sda_common.files.records import File
from sda_common.reports import diagnosis
from sda_common.reports.survey import Survey
from tests.harness.journey import stream
from tests.harness.proxy import Proxy
from tests.harness.uploads import checksums, encrypt, flip, key_pair

CONTENT = encrypt(bytes(140_000), key_pair()[1])


def digests_of(content):
    return UploadHasher().of(stream(content))


@given(st.lists(st.integers(0, len(CONTENT)) | st.integers(0, 130), max_size=6))
def test_the_digests_do_not_depend_on_how_the_upload_is_cut(cuts):
    hasher, cuts = UploadHasher(), sorted(cuts)
    for begin, end in zip([0, *cuts], [*cuts, None], strict=True):
        hasher.update(memoryview(CONTENT)[begin:end])
    assert hasher.digests() == digests_of(CONTENT)
    assert digests_of(CONTENT).body_sha256 == hashlib.sha256(CONTENT[124:]).hexdigest()


@pytest.mark.parametrize(("case", "is_trusted"), [("as it is", True), ("written again", False), ("with MD5", False)])
async def test_the_inboxs_digests_are_used_only_for_the_very_upload(workbench, user, case, is_trusted):
    upload = await workbench.upload(user)
    await workbench.announce(upload, replace(digests_of(upload.content), body_sha256="the inbox's"))
    if case == "written again":
        await upload.put()
    await upload.send("ingest", **({"encrypted_checksums": checksums(upload.content)} if case == "with MD5" else {}))
    await workbench.work("ingest")
    assert ((await upload.in_state("archived"))["body_sha256"] == "the inbox's") == is_trusted


async def test_an_upload_that_has_rotted_since_it_was_hashed_gets_no_accession(workbench, user):
    upload = workbench.new_upload(user, size=200_000)
    await replace(upload, content=flip(upload.content, 1000)).put()
    await workbench.announce(upload, digests_of(upload.content))
    await upload.send("ingest")
    await workbench.work()
    assert (await upload.in_state("failed"))["error_code"] == "upload_damaged"
    [stuck] = await diagnosis.stuck(workbench.database, Survey(), timedelta(), cause="upload_gone")
    assert "sda files cancel" in stuck.files[0].remedy
    assert not upload.received("verified", "error")


async def test_an_upload_that_is_larger_than_was_known_waits_for_a_large_slot(workbench, user):
    upload = workbench.new_upload(user, size=tasks.LARGE)
    await upload.send("ingest")
    await workbench.work()
    await upload.put()
    await file_actions.retry(workbench.database, [File.of(await upload.in_state("rejected"))], "test")
    await workbench.work()
    assert [task["is_large"] for task in await upload.tasks("archive", "done")] == [False, True]
    assert upload.received("verified")


@pytest.mark.slow
async def test_within_one_s3_server_no_body_passes_through_ingest(s3, user):
    upload = await s3.announced(user, size=70 * 2**20)
    async with Proxy(s3.node.home.port("minio-tls")) as proxy:
        endpoints = {f"SDA_{name}_S3_ENDPOINT": f"https://127.0.0.1:{proxy.port}" for name in ("INBOX", "ARCHIVE")}
        async with s3.changed("ingest", **endpoints):
            proxy.hold_after(2**20)
            await upload.ready()
            assert not proxy.holding.is_set()
    assert await upload.body() == upload.content[124:]
