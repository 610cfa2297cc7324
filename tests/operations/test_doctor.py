import re

from crypt4gh.keys import c4gh

OF_FILES = ("files", "copies")
"""These checks also tell of what other tests have left on a node. test_health.py has a node of its own."""


def set_up(result):
    return [each for each in result.json if each["check"] not in OF_FILES]


async def faults(rig, **settings):
    result = await rig.sda("doctor", "--json", **settings)
    assert result.status == any(each["result"] == "fault" for each in result.json)
    found = [each for each in set_up(result) if each["result"] == "fault"]
    assert "Warning" not in result.err
    assert all(each["fix"] for each in found)
    told = {each["check"]: "" for each in found}
    for each in found:
        told[each["check"]] += f"{each['detail']} {each['fix']} "
    return {check: text.strip() for check, text in told.items()}


async def test_a_sound_node_passes_every_check(either, user):
    await (await either.upload(user)).ready()
    result = await either.sda("doctor", "--json")
    assert [each for each in set_up(result) if each["result"] != "ok"] == []


async def test_faults_in_settings_keys_and_storage_are_all_named_at_once(posix, user, tmp_path):
    await (await posix.upload(user)).ready()
    c4gh.generate(tmp_path / "key", tmp_path / "key.pub", b"", None)
    (tmp_path / "empty").mkdir()
    found = await faults(
        posix,
        SDA_CONCURENCY="2",
        SDA_PRIVATE_KEYS=str(tmp_path / "key"),
        SDA_INBOX_LOCATION=str(tmp_path / "empty"),
        **posix.with_identity_of("archive", tmp_path / "other"),
    )
    assert list(found) == ["settings", "keys", "inbox", "archive"]
    assert "Did you mean SDA_CONCURRENCY?" in found["settings"]
    assert "No private key opens the header of" in found["keys"]
    assert "has no identity" in found["inbox"]
    assert "is missing" in found["archive"]


async def test_faults_in_rights_topology_and_workers_are_named_and_their_fixes_work(posix):
    await posix.database.execute("GRANT SELECT ON headers TO sda_finalize")
    await posix.rabbitmqctl("set_permissions", "-p", "sda", "sda_inbox", ".*", ".*", ".*")
    await posix.rabbitmqctl("clear_topic_permissions", "-p", "sda", "sda_mapper")
    async with posix.without("janitor"):
        async with posix.channel() as channel:
            await (await channel.get_queue("mappings")).unbind("sda", "mappings")
        await posix.database.execute("DELETE FROM workers WHERE daemon = 'janitor'")  # of any that a test has killed
        found = await faults(posix)
    assert "sda_finalize should not have SELECT on headers. Run `sda db migrate`." in found["database rights"]
    assert "Nothing routes mappings" in found["topology"]
    assert "The permissions of sda_inbox" in found["broker rights"]
    assert "The topic permissions of sda_mapper" in found["broker rights"]
    assert "Start sda-janitor." in found["workers"]

    for fix in (("db", "migrate"), ("broker", "apply")):
        assert (await posix.sda(*fix)).status == 0
    assert await faults(posix) == {}


async def test_servers_that_are_away_are_named(posix):
    nowhere = f"127.0.0.1:{posix.node.home.port('nothing')}"
    found = await faults(
        posix, SDA_DATABASE_URL=f"postgresql://a@{nowhere}/b", SDA_BROKER_URL=f"amqp://a:b@{nowhere}/sda"
    )
    assert list(found) == ["schema", "queues"]
    assert re.match("cannot use the database.* Start PostgreSQL", found["schema"])
    assert re.match("cannot reach the broker.* Start RabbitMQ", found["queues"])


async def test_a_wrong_password_is_one_fault(posix):
    found = await faults(posix, SDA_BROKER_PASSWORD="wrong")
    assert found == {"queues": "SDA_BROKER_URL: the broker refused the login Correct the setting that it names."}


async def test_an_optional_daemon_that_is_not_running_is_noted(posix):
    async with posix.without("collector"):
        await posix.database.execute("DELETE FROM workers WHERE daemon = 'collector'")
        result = await posix.sda("doctor", "--json")
    [note] = [each["detail"] for each in set_up(result) if each["result"] != "ok"]
    assert "nothing is fetched" in note
    assert "fault" not in [each["result"] for each in set_up(result)]


async def test_what_cannot_be_seen_is_not_called_ok(posix):
    findings = (await posix.sda("doctor", "--json", SDA_BROKER_MANAGEMENT_URL="")).json
    assert [each["check"] for each in findings if each["result"] == "skipped"] == ["topology", "broker rights", "link"]


async def test_a_login_that_is_no_administrator_skips_only_the_brokers_rights(posix):
    findings = set_up(await posix.sda("doctor", "--json", SDA_BROKER_URL=posix.node.rabbitmq.url("api")))
    assert [(each["check"], each["result"]) for each in findings if each["result"] != "ok"] == [
        ("broker rights", "skipped")
    ]


async def test_a_missing_queue_is_mended_by_the_fix_that_is_named(posix):
    async with posix.without("ingest"):
        async with posix.channel() as channel:
            await channel.queue_delete("discard")
        found = await faults(posix)
        assert (await posix.sda("broker", "apply")).status == 0
    assert found["queues"].endswith("Run `sda broker apply`.")
    assert list(found)[:2] == ["queues", "topology"]
