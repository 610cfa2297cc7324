"""Runs a rendered pod's containers as processes.

There is no container engine. So each pod gets a loopback address of its own, its volumes become folders, and the
paths and the wildcard address in its environment are rewritten to those. Nothing else is added.
"""

import asyncio
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from random import SystemRandom

import aiohttp

from sda.local.home import write_private
from sda.local.supervisor import Program, Supervisor
from tests.harness.waiting import eventually
from tests.with_tools.chart.helm import Release, containers

_MIB = {"Mi": 1, "Gi": 1024}


@dataclass
class Kubelet:
    folder: Path
    supervisor: Supervisor
    release: Release
    secrets: dict[str, dict[str, str]]
    addresses: dict[str, str] = field(default_factory=dict)

    def claim(self, name):
        (path := self.folder / "claims" / name).mkdir(parents=True, exist_ok=True)
        return path

    async def run_to_end(self, name, copy=""):
        """The output of a hook's containers, which must succeed."""
        log = self.supervisor.log_of(name + copy)
        for container in containers(self.release.pods[name]):
            process = await self._program(name, container, copy).spawn(log)
            assert await asyncio.wait_for(process.wait(), 90) == 0, log.read_text()
        return log.read_text()

    async def start(self, name):
        [container] = self.release.pods[name]["containers"]
        await self.supervisor.start(name, self._program(name, container))
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            wanted = container[probe]["httpGet"]
            await eventually(lambda: self._answers(name, wanted["port"], wanted["path"]), 90)  # noqa: B023

    def url(self, name, port_name):
        [port] = [each for each in self.release.pods[name]["containers"][0]["ports"] if each["name"] == port_name]
        return f"http://{self.addresses[name]}:{port['containerPort']}"

    async def _answers(self, name, port_name, path):
        assert not self.supervisor.deaths[name], self.supervisor.log_of(name).read_text()
        try:
            async with aiohttp.request("GET", self.url(name, port_name) + path) as response:
                return response.ok
        except aiohttp.ClientConnectionError:
            await asyncio.sleep(0.3)

    def _program(self, name, container, copy=""):
        address = self.addresses.setdefault(name, "127." + ".".join(map(str, SystemRandom().sample(range(1, 255), 3))))
        volumes = {volume["name"]: volume for volume in self.release.pods[name]["volumes"]}
        mounts = {
            mount["mountPath"]: self._volume(name + copy, volumes[mount["name"]]) / mount.get("subPath", "")
            for mount in container["volumeMounts"]
        }
        environment = {}
        for variable in container["env"]:
            match variable:
                case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}} | {"value": "0.0.0.0"}:
                    value = address
                case {"valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}}:
                    limit = container["resources"]["limits"]["memory"]
                    value = str(int(limit[:-2]) * _MIB[limit[-2:]])
                case _:
                    pattern = f"(?<![^,])({'|'.join(mounts)})(?![^/])"
                    value = re.sub(pattern, lambda found: str(mounts[found[1]]), variable["value"])
            environment[variable["name"]] = value
        program, *arguments = container["command"]
        environment["AWS_EC2_METADATA_DISABLED"] = "true"  # as the image sets it
        return Program([str(Path(sys.executable).with_name(program)), *arguments], environment)

    def _volume(self, pod, volume):
        match volume:
            case {"persistentVolumeClaim": {"claimName": name}}:
                return self.claim(name)
            case {"emptyDir": _}:
                files = {}
            case {"secret": {"secretName": name}}:
                files = self.secrets[name]
            case {"configMap": {"name": name}}:
                files = self.release.of_kind("ConfigMap")[name.removeprefix("sda-")]["data"]
            case _:
                sources = (source["secret"] for source in volume["projected"]["sources"])
                files = {
                    item["path"]: self.secrets[each["name"]][item["key"]] for each in sources for item in each["items"]
                }
        folder = self.folder / "pods" / pod / volume["name"]
        for path, text in files.items():
            write_private(folder / path, text)
        return folder
