"""Runs a rendered pod's containers with podman, with the user, mounts and limits that the pod names.

All pods use this machine's network. So each gets a loopback address of its own, which also takes the place of the
wildcard address in its environment.
"""

import asyncio
import os
import signal
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import SystemRandom
from uuid import uuid4

import aiohttp

from sda.local.supervisor import Program, Supervisor
from tests.harness.waiting import SECONDS_FOR_HEAVY_WORK, eventually
from tests.with_image.image import PODMAN, run
from tests.with_tools.chart.helm import Release, containers

_MIB = {"Mi": 1, "Gi": 1024}


@dataclass
class Kubelet:
    folder: Path
    supervisor: Supervisor
    release: Release
    secrets: dict[str, dict[str, str]]
    addresses: dict[str, str] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid4().hex[:8])

    def claim(self, name):
        (path := self.folder / "claims" / name).mkdir(parents=True, exist_ok=True)
        os.chown(path, self.release.pods["install"]["securityContext"]["runAsUser"], -1)
        return path

    def container_of(self, name):
        return f"{name}-{self.id}"

    async def run_to_end(self, name, copy=""):
        """The output of a hook's containers, which must succeed."""
        log = self.supervisor.log_of(self.container_of(name + copy))
        for container in containers(self.release.pods[name]):
            process = await self._program(name, container, copy).spawn(log)
            assert await asyncio.wait_for(process.wait(), SECONDS_FOR_HEAVY_WORK) == 0, log.read_text()
        return log.read_text()

    async def start(self, name):
        [container] = self.release.pods[name]["containers"]
        await self.supervisor.start(self.container_of(name), self._program(name, container))
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            if wanted := container.get(probe, {}).get("httpGet"):
                await eventually(partial(self._answers, name, wanted["port"], wanted["path"]), SECONDS_FOR_HEAVY_WORK)
        await eventually(lambda: self._podman("ps", "--quiet", f"--filter=name={self.container_of(name)}"))

    async def stop(self, name):
        """Its exit status, which is 137 if it had to be killed at the end of its grace period."""
        assert not self.supervisor.deaths[self.container_of(name)], self.log(name)
        grace = self.release.pods[name].get("terminationGracePeriodSeconds", 30)
        stopping = self._podman("stop", f"--time={grace}", self.container_of(name))
        return (await asyncio.gather(self.supervisor.stop(self.container_of(name), signal.SIGCONT), stopping))[0]

    async def remove_all(self):
        for name in [name for name in self.supervisor.running if name.endswith(self.id)]:
            await self.supervisor.stop(name, signal.SIGKILL)
        if left := (await self._podman("ps", "--all", "--quiet", f"--filter=name={self.id}")).split():
            await self._podman("rm", "--force", "--ignore", "--time=0", *left)

    async def execute(self, name, *command):
        """As `kubectl exec` does."""
        return await self._podman("exec", self.container_of(name), *command)

    async def process_id(self, name):
        return int(await self._podman("inspect", "--format={{.State.Pid}}", self.container_of(name)))

    def log(self, name):
        return self.supervisor.log_of(self.container_of(name)).read_text()

    def url(self, name, port_name):
        [port] = [each for each in self.release.pods[name]["containers"][0]["ports"] if each["name"] == port_name]
        return f"http://{self.addresses[name]}:{port['containerPort']}"

    async def _answers(self, name, port_name, path):
        assert not self.supervisor.deaths[self.container_of(name)], self.log(name)
        try:
            async with aiohttp.request("GET", self.url(name, port_name) + path) as response:
                return response.ok
        except aiohttp.ClientConnectionError:
            await asyncio.sleep(0.3)

    async def _podman(self, *arguments):
        return await asyncio.to_thread(run, *PODMAN, *arguments)

    def _program(self, name, container, copy=""):
        pod = self.release.pods[name]
        options = [f"--name={self.container_of(name + copy)}", "--rm", "--pull=never", "--network=host"]
        options += _confinement(pod, container)
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            source = self._volume(self.container_of(name + copy), volumes[mount["name"]]) / mount.get("subPath", "")
            options.append(f"--volume={source}:{mount['mountPath']}:{'ro' if mount['readOnly'] else 'rw'}")
        options += [f"--env={each['name']}={self._value(name, container, each)}" for each in container["env"]]
        return Program(
            [*PODMAN, "run", *options, container["image"], *container["command"]], {"PATH": os.environ["PATH"]}
        )

    def _value(self, name, container, variable):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}} | {"value": "0.0.0.0"}:
                numbers = SystemRandom().sample(range(1, 255), 3)
                return self.addresses.setdefault(name, "127.{}.{}.{}".format(*numbers))
            case {"valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}}:
                return _memory_mib(container)
        return variable["value"]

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
        (folder := self.folder / "pods" / pod / volume["name"]).mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o777 if "emptyDir" in volume else 0o755 if path.is_dir() else 0o644)
        return folder


def _confinement(pod, container):
    user, security = pod["securityContext"], container["securityContext"]
    return [
        f"--user={user['runAsUser']}:{user['runAsGroup']}",
        "--passwd=false",  # podman would add the user to /etc/passwd, and Kubernetes does not
        f"--read-only={security['readOnlyRootFilesystem']}",
        "--read-only-tmpfs=false",
        *(f"--cap-drop={each}" for each in security["capabilities"]["drop"]),
        *([] if security["allowPrivilegeEscalation"] else ["--security-opt=no-new-privileges"]),
        f"--memory={_memory_mib(container)}m",
        # Podman's own limits may be higher than this machine allows.
        "--ulimit=nofile=4096",
        "--ulimit=nproc=4096",
    ]


def _memory_mib(container):
    limit = container["resources"]["limits"]["memory"]
    return int(limit[:-2]) * _MIB[limit[-2:]]
