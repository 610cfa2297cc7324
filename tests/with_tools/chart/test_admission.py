"""A real API server judges the chart. No controller runs, so no pod starts."""

import secrets
from contextlib import closing

import pytest
import yaml

from charts.schema import CHART
from sda.local.certificates import Authority
from sda.local.home import HOST, Home, write_private
from sda.local.supervisor import Program, Supervisor
from tests.harness.waiting import eventually
from tests.with_tools.chart.helm import EXAMPLES

# Other projects define these kinds. Here they take any content, so only their names and metadata are judged.
OTHERS = {
    "keda.sh/v1alpha1": ["ScaledObject", "TriggerAuthentication"],
    "monitoring.coreos.com/v1": ["ServiceMonitor", "PrometheusRule"],
}


def definition(api, kind):
    (group, version), plural = api.split("/"), f"{kind.lower()}s"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": anything}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def servers(tools, home, token):
    for part, pem in Authority().issue("kubernetes")._asdict().items():
        write_private(home.path / part, pem)
    write_private(home.path / "tokens", f"{token},admin,admin,system:masters\n")
    etcd, peers = (f"http://{HOST}:{home.port(name)}" for name in ("etcd", "peers"))
    options = {
        "etcd": {
            "data-dir": home.path / "etcd",
            **dict.fromkeys(["listen-client-urls", "advertise-client-urls"], etcd),
            **dict.fromkeys(["listen-peer-urls", "initial-advertise-peer-urls"], peers),
            "initial-cluster": f"default={peers}",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            **dict.fromkeys(["bind-address", "advertise-address"], HOST),
            "secure-port": home.port("api"),
            "endpoint-reconciler-type": "none",
            "token-auth-file": home.path / "tokens",
            "tls-cert-file": home.path / "cert",
            "service-account-key-file": home.path / "cert",
            **dict.fromkeys(["tls-private-key-file", "service-account-signing-key-file"], home.path / "key"),
            "service-account-issuer": "test",
        },
    }
    for name, given in options.items():
        yield name, Program([str(tools / name), *(f"--{key}={value}" for key, value in given.items())], {})


@pytest.fixture(scope="module")
async def kubectl(helm, tmp_path_factory):
    def run(*arguments, objects=()):
        return helm.run("kubectl", *arguments, stdin=yaml.dump_all(objects))

    with closing(Home(tmp_path_factory.mktemp("cluster"))) as home:
        supervisor, token = Supervisor(home.path), secrets.token_hex(16)
        cluster = {"server": f"https://{HOST}:{home.port('api')}", "certificate-authority": str(home.path / "ca")}
        parts = {"cluster": cluster, "user": {"token": token}, "context": {"cluster": "test", "user": "test"}}
        config = {f"{kind}s": [{"name": "test", kind: value}] for kind, value in parts.items()}
        write_private(helm.home / ".kube/config", yaml.dump({"current-context": "test", **config}))
        try:
            for name, program in servers(helm.tools, home, token):
                await supervisor.start(name, program)
            await eventually(lambda: not run("create", "serviceaccount", "default").returncode, 60)
            kinds = [definition(api, kind) for api, kinds in OTHERS.items() for kind in kinds]
            levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
            run("apply", "--filename=-", objects=kinds).check_returncode()
            await eventually(lambda: not run("wait", "--for=condition=established", "--all", "crd").returncode)
            run("label", "namespace", "default", *levels).check_returncode()
            yield run
        finally:
            for name in reversed(supervisor.running):
                await supervisor.stop(name)


def admit(kubectl, objects):
    options = "--dry-run=server", "--warnings-as-errors", "--validate=strict", "--server-side"
    return kubectl("apply", *options, "--filename=-", objects=objects)


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_is_admitted_as_restricted_without_a_warning(helm, kubectl, example):
    release = helm.render(example)
    result = admit(kubectl, release)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.splitlines()) == len(release)


def test_a_pod_that_is_not_restricted_would_be_noticed(helm, kubectl):
    release = helm.render("posix")
    del release.pods["verify"]["containers"][0]["securityContext"]["capabilities"]
    result = admit(kubectl, [release.of_kind("Deployment")["verify"]])
    assert result.returncode
    assert "would violate PodSecurity" in result.stderr


def test_a_release_can_be_upgraded_to_other_values(helm, kubectl):
    for example in ("posix", "s3"):
        values = CHART / f"examples/{example}.yaml"
        result = helm.run("helm", "upgrade", "--install", "--no-hooks", "node", CHART, "--values", values)
        assert result.returncode == 0, result.stderr
    assert kubectl("get", "deployment", "node-api", "--output=jsonpath={.spec.replicas}").stdout == "2"
