import json

import pytest

from inbox.sftp.settings import SftpSettings
from sda_common.pipeline import DAEMONS
from tests.harness.commands import forked


@pytest.mark.parametrize("daemon", DAEMONS)
async def test_every_daemon_serves_live_ready_and_metrics(posix, daemon):
    assert (await posix.get(daemon, "/live"))[0] == 200
    assert (await posix.get(daemon, "/ready"))[0] == 200
    assert await posix.metric(daemon, "sda_dependency_up", dependency="database") == 1


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("SDA_DATABASE_URL", ""),
        ("SDA_DATABASE_URL", "mysql://root:hunter2@127.0.0.1/x"),
        ("SDA_DATABASE_URL", lambda env: env["SDA_DATABASE_URL"].replace("sda:", "sda:hunter2")),
        ("SDA_BROKER_URL", lambda env: env["SDA_BROKER_URL"].replace("sda:", "sda:hunter2")),
        ("SDA_BROKER_URL", lambda env: env["SDA_BROKER_URL"] + "-no-such-vhost"),
        ("SDA_BROKER_PASSWORD_FILE", "/no/such/file"),
        ("SDA_CONCURRENCY", "many"),
        ("SDA_BACKUP_LOCATON", "/hunter2"),
        ("sda_backup_location", "/hunter2"),
        ("SDA_ARCHIVE_LOCATION", "/no/such/folder"),
        ("SDA_KEY_PASSPHRASE", "hunter2"),
    ],
)
async def test_a_bad_setting_stops_a_daemon_with_one_line_that_names_it(posix, setting, value):
    env = posix.node.env
    result = await forked("verify", env=env | {setting: value(env) if callable(value) else value})

    *logged, last = result.err.splitlines()
    assert result.status == 2
    assert last.startswith(f"sda-verify: {setting}: ")
    assert logged == []
    assert "hunter2" not in result.err


async def test_a_misspelt_setting_is_answered_with_the_nearest_one(posix, tmp_path):
    misspelt = {"SDA_BACKUP_LOCATON": "/x"}
    for command in (["finalize"], ["sda", "storage", "prepare"], ["sda", "node", "up", "--dir", tmp_path]):
        result = await forked(*command, env=posix.node.env | misspelt)
        assert (result.status, "Did you mean SDA_BACKUP_LOCATION?" in result.err) == (2, True)


async def test_the_variables_that_kubernetes_sets_for_services_do_no_harm(posix):
    services = {}
    for name in ("SDA", "SDA_SMTP", "SDA_SFTP", "SDA_MY_DATABASE"):
        services |= {f"{name}_SERVICE_{part}": "80" for part in ("HOST", "PORT", "PORT_HTTP")}
        services |= {f"{name}_PORT_80_TCP{part}": "80" for part in ("", "_PROTO", "_PORT", "_ADDR")}
        services[f"{name}_PORT"] = "tcp://127.0.0.1:80"
    async with posix.replica("notify-2", **services):
        assert (await posix.get("notify-2", "/ready"))[0] == 200
    assert SftpSettings.load(environment=services) == SftpSettings.load(environment={})


async def test_logs_are_json_when_not_on_a_terminal(posix, user):
    row = await (await posix.upload(user)).ready()
    lines = [json.loads(line) for line in posix.supervisor.log_of("ingest").read_text().splitlines()]
    [line] = [line for line in lines if (line.get("file_id"), line.get("kind")) == (str(row["id"]), "archive")]
    assert (line["event"], line["level"], line["queue"]) == ("task done", "info", "ingest")
    assert line["correlation_id"]
