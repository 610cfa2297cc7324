"""A real API server of Kubernetes. No controller runs, so no pod starts."""

import secrets
from contextlib import asynccontextmanager, closing

import yaml

from sda.local.certificates import Authority
from sda.local.home import HOST, Home
from sda.local.supervisor import Program, Supervisor
from sda.output_file import write_private
from tests.harness.waiting import eventually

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


@asynccontextmanager
async def api_server(helm, folder):
    """Gives a function that runs kubectl. Helm finds the server too."""

    def run(*arguments, objects=()):
        return helm.run("kubectl", *arguments, stdin=yaml.dump_all(objects))

    with closing(Home(folder)) as home:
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
