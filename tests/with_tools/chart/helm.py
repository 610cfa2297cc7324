import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from charts.schema import CHART
from sda.local.installer import installed

EXAMPLES = sorted(path.stem for path in (CHART / "examples").iterdir())
KUBERNETES = ("kubernetes-helm=4", "kubernetes-client=1.34", "kubernetes-server=1.34", "etcd")


@dataclass
class Helm:
    tools: Path
    home: Path

    @classmethod
    async def installed(cls, home):
        return cls(await installed(KUBERNETES) / "bin", home)

    def run(self, program, *arguments, stdin=""):
        command, environment = [self.tools / program, *map(str, arguments)], {"HOME": str(self.home)}
        return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, timeout=120)

    def template(self, example, values=None):
        given = ["--values", CHART / "examples" / f"{example}.yaml"] if example else []
        return self.run("helm", "template", "sda", CHART, *given, "--values", "-", stdin=yaml.dump(values or {}))

    def render(self, example, values=None):
        result = self.template(example, values)
        assert result.returncode == 0, result.stderr
        return Release(filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader)))


class Release(list):
    def of_kind(self, kind):
        """By component."""
        return {each["metadata"]["name"].removeprefix("sda-"): each for each in self if each["kind"] == kind}

    @property
    def pods(self):
        templates = {
            name: each["spec"]["template"] for k in ("Deployment", "Job") for name, each in self.of_kind(k).items()
        }
        return {name: pod["spec"] for name, pod in (templates | self.of_kind("Pod")).items()}

    def egress_ports(self, name):
        return {
            port["port"] for rule in self.of_kind("NetworkPolicy")[name]["spec"]["egress"] for port in rule["ports"]
        }


def containers(pod):
    return [*pod.get("initContainers", ()), *pod["containers"]]


def environment(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def secrets(pod):
    """Each Secret that a pod can read, with the key, or with None if it has all of them."""
    whole = {(volume["secret"]["secretName"], None) for volume in pod["volumes"] if "secret" in volume}
    sources = [each["secret"] for volume in pod["volumes"] for each in volume.get("projected", {}).get("sources", ())]
    return whole | {(source["name"], item["key"]) for source in sources for item in source["items"]}
