import json
from importlib.metadata import version

import pytest
import yaml

from charts.schema import CHART, NEEDS
from docs.generate import variables
from sda_common.pipeline import CONSUMER_OF, DAEMONS
from sda_common.settings import unknown_settings
from sda_common.storage.names import names_in
from tests.with_tools.chart.helm import EXAMPLES, containers, environment, secrets


@pytest.fixture(scope="module")
def releases(helm):
    return {example: helm.render(example) for example in EXAMPLES}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_linter_has_no_complaint(helm, example):
    result = helm.run("helm", "lint", "--strict", CHART, "--values", CHART / f"examples/{example}.yaml")
    assert result.returncode == 0, result.stdout


def test_the_chart_has_every_daemon_of_this_release(releases):
    assert releases["posix"].of_kind("Deployment").keys() == {*DAEMONS, "shell"}
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("fega-sda")
    assert all(CONSUMER_OF[needs["queue"]] == name for name, needs in NEEDS["daemons"].items() if "queue" in needs)


@pytest.mark.parametrize("example", EXAMPLES)
def test_only_ingest_and_verify_mount_the_private_key(releases, example):
    holders = [name for name, pod in releases[example].pods.items() if "sda-keys" in dict(secrets(pod))]
    assert sorted(holders) == ["ingest", "verify"]


def test_the_shell_can_write_to_the_storages_only_on_request(helm):
    def is_read_only(values):
        [shell] = containers(helm.render("posix", {"shell": values}).pods["shell"])
        return next(mount.get("readOnly", False) for mount in shell["volumeMounts"] if "archive" in mount["mountPath"])

    assert (is_read_only({}), is_read_only({"withWriteAccess": True})) == (True, False)


def test_without_daemons_the_install_job_leaves_the_storages_alone(helm):
    def prepares(values):
        return "storage prepare" in " ".join(
            " ".join(each.get("command", []) + each.get("args", []))
            for pod in helm.render("posix", values).pods.values()
            for each in containers(pod)
        )

    assert (prepares({}), prepares({"defaults": {"enabled": False}})) == (True, False)


def test_the_shell_is_stopped_and_has_the_key_only_on_request(helm):
    release = helm.render("posix", {"shell": {"withKey": True}})
    assert release.of_kind("Deployment")["shell"]["spec"]["replicas"] == 0
    assert ("sda-keys", "archive.key") in secrets(release.pods["shell"])


def test_each_daemon_has_its_own_logins_and_no_others(releases):
    for name in DAEMONS:
        pod = releases["s3"].pods[name]
        assert {key for secret, key in secrets(pod) if secret == "sda-logins"} == {f"{name}-database", f"{name}-broker"}
        settings = environment(pod["containers"][0])
        assert settings["SDA_DATABASE_URL"] == f"postgresql://sda_{name}@postgres.databases.svc:5432/sda"
        assert settings["SDA_BROKER_URL"] == f"amqps://sda_{name}@rabbitmq.brokers.svc:5671/sda"


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_variable_is_a_setting_and_no_secret_is_in_one(releases, example):
    known = set(variables())
    given = {name for pod in releases[example].pods.values() for each in containers(pod) for name in environment(each)}
    assert given <= known
    assert {name for name in given if f"{name}_FILE" in known} == {"SDA_DATABASE_URL", "SDA_BROKER_URL"}
    assert not releases[example].of_kind("Secret")


def test_storage_is_writable_only_for_those_that_write(releases):
    writable = {
        (name, mount["mountPath"])
        for name in DAEMONS
        for mount in releases["posix"].pods[name]["containers"][0]["volumeMounts"]
        if not mount["readOnly"] and mount["name"] != "scratch"
    }
    writers = {
        "inbox": ["collector", "inbox", "mapper"],
        "archive": ["ingest", "janitor"],
        "backup": ["finalize", "janitor"],
        "catalog": ["janitor"],
    }
    assert writable == {(name, f"/storage/{storage}") for storage, names in writers.items() for name in names}
    logins = {
        (name, secret) for name in DAEMONS for secret, _ in secrets(releases["s3"].pods[name]) if "writer" in secret
    }
    assert logins == {
        (name, f"{bucket}-writer") for bucket in ("inbox", "archive", "catalog") for name in writers[bucket]
    }


def test_further_storages_go_to_the_daemons_of_their_role_and_a_read_only_one_is_writable_for_nobody(helm):
    old_bucket = {"endpoint": "https://old.example.org:9000", "bucket": "backup1", "readSecret": "old-reader"}
    further = {
        "archive-2": {"claim": "old", "readOnly": True},
        "archive-3": {"claim": "new", "maxGB": 2_000_000},
        "backup-2": {"s3": old_bucket, "readOnly": True},
    }
    release = helm.render("posix", {"storage": further, "shell": {"withWriteAccess": True}})

    def mounted(path):
        mounts = [(name, each) for name, pod in release.pods.items() for each in pod["containers"][0]["volumeMounts"]]
        return {name: mount["readOnly"] for name, mount in mounts if mount["mountPath"] == path}

    assert mounted("/storage/archive-3") == mounted("/storage/archive")
    assert mounted("/storage/archive-2") == dict.fromkeys(mounted("/storage/archive"), True)
    settings = environment(release.pods["janitor"]["containers"][0])
    assert unknown_settings(dict.fromkeys(settings, "x")) == {}
    assert names_in(settings, "archive", "backup") == ["archive", "archive-2", "archive-3", "backup", "backup-2"]
    assert (settings["SDA_ARCHIVE_3_MAX_GB"], settings["SDA_BACKUP_2_READ_ONLY"]) == ("2000000", "true")
    assert 9000 in release.egress_ports("janitor") - release.egress_ports("ingest")
    assert "writeSecret is required" in helm.template("posix", {"storage": {"backup-2": {"s3": old_bucket}}}).stderr


def test_the_shell_can_be_given_a_place_for_exports_and_a_way_to_another_database(helm):
    values = {"shell": {"exportClaim": "out", "egress": [{"ports": [{"port": 6543}]}]}, "logins": {"download": True}}
    release = helm.render("posix", values)
    mounts = {mount["mountPath"]: mount["readOnly"] for mount in containers(release.pods["shell"])[0]["volumeMounts"]}
    assert mounts["/mnt/export"] is False
    assert [name for name in release.pods if 6543 in release.egress_ports(name)] == ["shell"]
    assert ("sda-logins", "download-database") in secrets(release.pods["install"])


def test_a_standalone_node_needs_no_address_of_central_ega(helm):
    values = yaml.safe_load((CHART / "examples/posix.yaml").read_text())
    del values["central"]
    release = helm.render(None, values | {"standalone": {"enabled": True, "automatic": True}})
    settings = [environment(each) for pod in release.pods.values() for each in containers(pod)]
    assert {(each["SDA_STANDALONE"], each["SDA_STANDALONE_AUTOMATIC"]) for each in settings} == {("true", "true")}
    assert not any("SDA_LINK_URL_FILE" in each for each in settings)
    assert "central.secret is required" in helm.template(None, values).stderr


def test_network_policies_open_only_what_is_needed(releases):
    release, common = releases["s3"], {53, 5353, 5432, 5671}
    assert release.of_kind("NetworkPolicy").keys() == release.pods.keys()
    beyond = {name: release.egress_ports(name) - common for name in ("interceptor", "verify", "api", "notify")}
    assert beyond == {"interceptor": set(), "verify": {443}, "api": {443, 15671}, "notify": {587}}
    assert all(rule["to"] for rule in release.of_kind("NetworkPolicy")["verify"]["spec"]["egress"])
    assert [name for name, each in releases["posix"].of_kind("NetworkPolicy").items() if each["spec"]["ingress"]] == [
        "api",
        "inbox",
    ]


def test_a_daemons_own_values_win_even_if_false_or_zero(helm):
    own = {
        "replicas": 0,
        "drainSeconds": 600,
        "settings": {"SDA_ARCHIVE_RESERVE_MIB": 10**7, "SDA_LAYOUT_PREFIX": "$(A)"},
    }
    release = helm.render("posix", {"defaults": {"replicas": 3}, "daemons": {"ingest": own, "api": {"enabled": False}}})

    deployments, pod = release.of_kind("Deployment"), release.pods["ingest"]
    assert [deployments[name]["spec"]["replicas"] for name in ("ingest", "verify")] == [0, 3]
    assert "api" not in {each["metadata"]["labels"]["app.kubernetes.io/component"] for each in release}
    assert pod["terminationGracePeriodSeconds"] == 615
    wanted = {"SDA_DRAIN_SECONDS": "600", "SDA_ARCHIVE_RESERVE_MIB": "10000000", "SDA_LAYOUT_PREFIX": "$$(A)"}
    assert wanted.items() <= environment(pod["containers"][0]).items()


def test_keda_and_not_the_deployment_counts_the_replicas(releases):
    scaled = releases["s3"].of_kind("ScaledObject")
    queues = {name: each["spec"]["triggers"][0]["metadata"]["queueName"] for name, each in scaled.items()}
    assert environment(releases["s3"].pods["verify"]["containers"][0])["SDA_CONCURRENCY"] == "4"
    assert queues == {"ingest": "ingest", "verify": "archived"}
    assert {name for name, each in releases["s3"].of_kind("Deployment").items() if "replicas" not in each["spec"]} == {
        *scaled
    }


def test_the_shipped_rules_and_dashboard_arrive_whole(releases):
    rules, dashboard = ((CHART / "monitoring" / name).read_text() for name in ("alerts.yaml", "grafana.json"))
    [given], [shipped] = (
        releases["s3"].of_kind("PrometheusRule")["alerts"]["spec"]["groups"],
        yaml.safe_load(rules)["groups"],
    )
    for ours, theirs in zip(given["rules"], shipped["rules"], strict=True):
        assert ours | {"expr": for_any_namespace(ours["expr"])} == theirs
    given = json.loads(releases["s3"].of_kind("ConfigMap")["dashboard"]["data"]["fega-sda.json"])
    for target in (target for panel in given["panels"] for target in panel["targets"]):
        target["expr"] = for_any_namespace(target["expr"])
    assert given == json.loads(dashboard) | {"uid": "fega-sda-default", "title": "FEGA node in default"}


def for_any_namespace(query):
    assert query.count("{namespace='default',") == query.count("sda_")
    return query.replace("namespace='default',", "").replace("{}", "")


def test_two_storages_can_share_a_claim(helm):
    shared = {name: {"claim": "both", "subPath": name} for name in ("inbox", "archive")}
    pod = helm.render("posix", {"storage": shared}).pods["ingest"]
    assert sum("persistentVolumeClaim" in volume for volume in pod["volumes"]) == 1
    mounts = {mount.get("subPath"): mount["readOnly"] for mount in pod["containers"][0]["volumeMounts"]}
    assert (mounts["inbox"], mounts["archive"]) == (True, False)


@pytest.mark.parametrize(
    ("example", "values", "complaint"),
    [
        (None, {}, "'/database': missing property 'host'"),
        ("posix", {"databse": {}}, "'databse' not allowed"),
        ("posix", {"daemons": {"injest": {}}}, "'injest' not allowed"),
        ("posix", {"daemons": {"ingest": {"replica": 2}}}, "'/daemons/ingest': additional properties 'replica'"),
        ("posix", {"daemons": {"notify": {"autoscaling": {"enabled": True}}}}, "/daemons/notify/autoscaling"),
        ("posix", {"daemons": {"verify": {"autoscaling": {"enabled": True}}}}, "autoscaling needs keda.secret"),
        ("posix", {"defaults": {"settings": {"SDA_LOG_LEVL": "debug"}}}, "'SDA_LOG_LEVL' not allowed"),
        ("posix", {"defaults": {"settings": {"SDA_SMTP_PASSWORD": "x"}}}, "'SDA_SMTP_PASSWORD' not allowed"),
        ("posix", {"ingress": {"enabled": True, "host": "a.org"}}, "missing property 'tlsSecret'"),
        ("posix", {"subscribers": {"desk": {"emial": "a@b"}}}, "'emial' not allowed"),
        ("posix", {"s3Inbox": {"enabled": True, "url": "https://a.org"}}, "s3Inbox needs a tlsSecret"),
        ("s3", {"sftp": {"enabled": True}}, "missing properties 'secret', 'directory'"),
        ("s3", {"storage": {"inbox": {"claim": "too"}}}, "'/storage/inbox'"),
    ],
)
def test_a_wrong_value_is_refused_by_name(helm, example, values, complaint):
    result = helm.template(example, values)
    assert result.returncode
    assert complaint in result.stderr
