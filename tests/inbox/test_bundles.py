import json
import os

import pytest

from inbox.unpacker import BundleSettings, Unpacker
from sda_common.actions.submit import submit_job
from sda_common.errors import BadUpload
from sda_common.reports import jobs
from sda_common.storage import load_storage
from sda_common.submissions import Submission
from tests.harness.bundles import tarred, zipped
from tests.harness.journey import Upload, read
from tests.harness.uploads import flip
from tests.harness.waiting import eventually
from tests.inbox.test_watching import changes

A, B = b"crypt4gh" + os.urandom(2000), b"crypt4gh" + os.urandom(2000)


async def submitted(rig, user, **fields):
    """The job's report, once nothing in it is pending."""
    body = json.dumps(fields).encode()
    submission = Submission.parse(body)
    job = await submit_job(rig.database, user, body, len(submission.files), submission.inspectors, None, "test")

    async def settled():
        report = await jobs.report(rig.database, job.id, user, 100, 0)
        return "pending" not in report.stages and report

    return await eventually(settled)


@pytest.mark.parametrize(("pack", "name"), [(zipped, "run/all.ZIP"), (tarred, "run/all.tar")])
async def test_a_bundle_is_unpacked_beside_itself_and_removed(either, user, pack, name):
    small, large = either.new_upload(user, "run/a.c4gh"), either.new_upload(user, "run/lane/b.c4gh", 17 * 2**20)
    members = {"./a.c4gh": small.content, "lane/b.c4gh": large.content, "__MACOSX/._a.c4gh": b"x", ".DS_Store": b"y"}
    await Upload(either, user, name, pack(members)).put()
    await small.put()  # as after a crash halfway

    report = await submitted(either, user, filepath=name)

    assert [(file.filepath, file.stage) for file in report.files] == [
        (name, "unpacked"),
        (small.filepath, "uploaded"),
        (large.filepath, "uploaded"),
    ]
    await large.ready()
    assert {entry.key for entry in either.inbox.scan().entries if user in entry.key} == {small.key, large.key}
    assert changes(either, user) == [("upload", small.filepath), ("upload", large.filepath)]


def zipped_without_saying_how(name, encoding, content):
    """Its member's name is in that encoding, and lacks the flag that says UTF-8."""
    stand_in = "?" * len(name.encode(encoding))
    return zipped({stand_in: content}).replace(stand_in.encode(), name.encode(encoding))


@pytest.mark.parametrize(
    "pack",
    [
        lambda content: tarred({"A\u030asa.c4gh": content}),
        lambda content: zipped_without_saying_how("A\u030asa.c4gh", "utf-8", content),
        lambda content: zipped_without_saying_how("Åsa.c4gh", "cp437", content),
    ],
    ids=["a tar with a decomposed accent", "a zip in UTF-8", "a zip in a code page"],
)
async def test_a_members_accent_comes_out_right_however_it_was_packed(posix, user, pack):
    member = posix.new_upload(user, "Åsa.c4gh")
    await Upload(posix, user, "all.zip", pack(member.content)).put()

    report = await submitted(posix, user, filepath="all.zip")

    assert [(file.filepath, file.stage) for file in report.files[1:]] == [("Åsa.c4gh", "uploaded")]


async def test_a_bundle_that_would_reach_another_user_stays_packed(posix, user):
    bundle = await Upload(posix, user, "b.tar", tarred({"a": A, f"../victim-{user}/planted": B})).put()
    [entry] = (await submitted(posix, user, filepath="b.tar")).files
    assert (entry.stage, entry.error_code, "would leave" in entry.reason) == ("refused", "bad_bundle", True)
    assert [entry.key for entry in posix.inbox.scan().entries if user in entry.key] == [bundle.key]
    assert read(posix.inbox, bundle.key) == bundle.content


BAD = {
    "would leave": zipped({"a": A, "..\\other\\a": B}),
    "/etc/a would leave": tarred({"/etc/a": A}),
    "is a link": tarred({"a": A, "link": "../other"}),
    "twice": tarred({"a": A, "./a": B}),
    "both a file and a folder": tarred({"a": A, "a/b": B}),
    "where taken would go": zipped({"a": A, "taken": B}),
    "where door/a would go": zipped({"door/a": A}),
    "not a Crypt4GH file": zipped({"a": A, "plain": b"ACGT" * 10}),
    "limit of 3 files": zipped(dict.fromkeys("abcd", A)),
    "far more than": zipped(dict.fromkeys(map(str, range(200)), b"")),
    "twice its size": zipped({"a": A + bytes(10**6)}),
    "holds no files": zipped({".DS_Store": b""}),
    "temporary name": zipped({"a.part": A}),
    "its end is missing": tarred({"a": A, "b": B})[:2560],
    "cut short": tarred({"a": A + bytes(5 * 2**20)})[:-20_000],
    "not a zip file": zipped({"a": A})[:-30],
    "CRC": flip(zipped({"a": A + os.urandom(10_000)}, 0), 9000),
}


@pytest.mark.parametrize("complaint", BAD)
def test_a_bad_bundle_is_refused_and_nothing_is_written(tmp_path, complaint):
    for folder in (".sda", "user", "other"):
        (tmp_path / folder).mkdir()
    (tmp_path / "user/door").symlink_to("../other")
    (tmp_path / "user/taken").write_bytes(A)
    (tmp_path / "user/bundle").write_bytes(BAD[complaint])
    before, inbox = sorted(tmp_path.rglob("*")), load_storage("x", {"SDA_X_LOCATION": str(tmp_path)})
    unpacker = Unpacker(inbox, BundleSettings(max_files=3))

    with pytest.raises(BadUpload, match=complaint), inbox.open("user/bundle") as bundle, unpacker.plan(bundle) as plan:
        unpacker.unpack(plan)

    assert (sorted(tmp_path.rglob("*")), read(inbox, "user/taken")) == (before, A)
