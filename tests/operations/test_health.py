"""Whatever is broken, `sda status`, `sda doctor`, the overview and the alerts' metric say the same."""

import re
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sda.doctor.judged import NAMES
from sda_common.pipeline import DAEMONS
from sda_common.reports.alerts import Name
from tests.conftest import IMPATIENT
from tests.harness.dashboard import visiting
from tests.harness.rig import rigged
from tests.harness.waiting import eventually
from tests.operations.test_monitoring import RULES


def test_every_alert_has_a_rule_and_a_check_of_the_doctor():
    with_a_rule = {rule["alert"] for rule in RULES if f'sda_alert{{name="{rule["alert"]}"}}' in rule["expr"]}
    assert with_a_rule == set(Name) == {name for names in NAMES.values() for name in names}


@pytest.fixture(scope="module")
async def node(tmp_path_factory):
    """One of its own, since it has to be well to begin with."""
    settings = IMPATIENT | {"SDA_DIRECTORY_CACHE_SECONDS": "0.5"}
    async with rigged(
        folder := tmp_path_factory.mktemp("health"), storage={"backup": "posix"}, settings=settings
    ) as rig:
        await (await rig.upload("ann@example.org")).ready()
        yield rig
    shutil.rmtree(folder)


async def until_all_say(rig, name, subject):
    """Returns the overview. With no name, they are to say that the node is well."""
    running = rig.supervisor.running

    async def in_the_status():
        alerts = (await rig.sda("status", "--json")).json["alerts"]
        return [each for each in alerts if (each["name"], each["subject"]) == (name, subject)] if name else not alerts

    async def in_the_metrics():
        families = text_string_to_metric_families((await rig.get("janitor", "/metrics"))[1])
        samples = [each for family in families for each in family.samples if each.name == "sda_alert"]
        raised = {(each.labels["name"], each.labels["subject"]) for each in samples if each.value}
        return (name, subject) in raised if name else samples and not raised

    found = await eventually(in_the_status)
    unwell = [each for each in (await rig.sda("doctor", "--json")).json if each["result"] != "ok"]
    assert found[0]["fix"] in [each["fix"] for each in unwell] if name else unwell == []
    if "janitor" in running:
        await eventually(in_the_metrics)
    if "api" in running:
        async with visiting(rig, "viewer") as viewer:
            overview = await viewer.page("/")
        assert ("The node is well" in overview) == (not name)
        return overview


@pytest.mark.slow
@pytest.mark.parametrize("daemon", DAEMONS)
async def test_a_daemon_that_has_stopped(node, daemon):
    async with node.without(daemon):
        overview = await until_all_say(node, "SdaDaemonGone", daemon)
        assert daemon == "api" or re.search(f'badge down"[^>]*>{daemon}: not running', overview)


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["inbox", "archive", "backup", "catalog"])
async def test_a_storage_that_is_away(node, storage):
    await until_all_say(node, None, None)
    with node.unmounted(storage):
        await node.until_waiting_for(storage, "ingest" if storage == "inbox" else "janitor")
        overview = await until_all_say(node, "SdaDependencyDown", storage)
        assert 'class="badge down"' in overview
    await node.until_ready()


@pytest.mark.slow
@pytest.mark.parametrize(("server", "dependency"), [("rabbitmq", "broker"), ("directory", "directory")])
async def test_a_server_that_is_away(node, server, dependency):
    async with node.without(server):
        await until_all_say(node, "SdaDependencyDown", dependency)
    await until_all_say(node, None, None)


@pytest.mark.slow
async def test_a_link_that_is_cut_and_a_key_that_is_missing(node):
    await node.cut_link()
    for direction in ("outbound", "inbound"):
        await until_all_say(node, "SdaLinkDown", direction)
    await node.mend_link()
    await node.database.execute("INSERT INTO keys (id) VALUES ('one that no daemon has')")
    assert "lacks the keys" in await until_all_say(node, "SdaDependencyDown", "keys")
    await node.database.execute("DELETE FROM keys WHERE id = 'one that no daemon has'")
    await until_all_say(node, None, None)
