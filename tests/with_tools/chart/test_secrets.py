"""`sda secrets create`, against a real API server."""

import base64
import json
from uuid import uuid4

import asyncssh
import pytest
from crypt4gh.keys import get_private_key

from charts.schema import CHART
from sda.output_file import write_private
from tests.harness.commands import sda
from tests.with_tools.chart.helm import EXAMPLES, secrets


@pytest.fixture
def namespace(kubectl):
    kubectl("create", "namespace", name := uuid4().hex).check_returncode()
    return name


@pytest.fixture
def create(helm, namespace, tmp_path):
    async def run(example, *more):
        options = "--values", CHART / f"examples/{example}.yaml", "--dir", tmp_path, "--namespace", namespace
        return await sda(
            "secrets", "create", CHART, *options, *more, env={"PATH": str(helm.tools), "HOME": str(helm.home)}
        )

    return run


@pytest.fixture
def stored(kubectl, namespace):
    def read():
        found = json.loads(kubectl("get", "secrets", "--namespace", namespace, "--output=json").stdout)["items"]
        return {
            (secret["metadata"]["name"], key): base64.b64decode(value).decode()
            for secret in found
            for key, value in secret["data"].items()
        }

    return read


@pytest.mark.parametrize("example", EXAMPLES)
async def test_with_the_files_that_it_asks_for_every_pod_has_its_secrets(helm, create, stored, tmp_path, example):
    first = await create(example, "--json")
    assert first.status == 1
    for key in first.json:
        if key["origin"] == "missing":
            write_private(tmp_path / key["secret"] / key["key"], "\ufeffthe site's own\r\n")
    assert (await create(example)).status == 0

    values = stored()
    mounted = {(name, key) for pod in helm.render(example).pods.values() for name, key in secrets(pod) if key}
    assert mounted <= values.keys()
    assert values["sda-logins", "owner-database"] == "the site's own"
    passwords = [value for (name, key), value in values.items() if name == "sda-logins" and "owner" not in key]
    assert len(set(passwords)) == len(passwords) >= 18
    assert not any(value in first.out for value in passwords)


async def test_the_keys_work_and_an_upgrade_adds_only_what_is_missing(create, stored, tmp_path):
    assert "Keep a copy" in (await create("other-inbox")).err
    before = stored()
    private = tmp_path / "sda-keys/archive.key"
    assert private.stat().st_mode & 0o077 == 0
    assert before["sda-keys", "archive.key"] == private.read_text().strip()
    assert len(get_private_key(private, lambda: before["sda-keys", "passphrase"])) == 32

    write_private(tmp_path / "sda-keys/passphrase", "another")
    assert "Keep a copy" not in (await create("posix")).err
    after = stored()
    assert before.items() <= after.items()
    new = {("sda-logins", "inbox-database"), ("sda-logins", "inbox-broker"), ("sda-sftp", "host-key")}
    assert after.keys() - before.keys() == new
    assert asyncssh.import_private_key(after["sda-sftp", "host-key"]).get_algorithm() == "ssh-ed25519"


async def test_a_wrong_value_is_named_and_nothing_is_made(create, stored, tmp_path):
    (tmp_path / "more.yaml").write_text("databse: {}")
    result = await create("posix", "--values", tmp_path / "more.yaml")
    assert (result.status, "'databse' not allowed" in result.err, stored()) == (2, True, {})
