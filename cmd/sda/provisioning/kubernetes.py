"""Asking Helm which Secrets a release needs, and reading and writing them with kubectl."""

import base64
import json
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sda_common.errors import SdaError

Resource = dict[str, Any]


def needed_by(chart: str, values: Sequence[Path]) -> dict[str, dict[str, str]]:
    """For each Secret, its keys, each with the name under which the pods see it."""
    rendered = _run("helm", "template", "sda", chart, *(f"--values={path}" for path in values))
    needed: dict[str, dict[str, str]] = {}
    for resource in filter(None, yaml.safe_load_all(rendered)):
        for secret, key, path in _keys_in(resource.get("spec", {})):
            keys = needed.setdefault(secret, {})
            if key not in keys or path.startswith("logins/"):  # the install job's name tells a daemon's password
                keys[key] = path
    return dict(sorted(needed.items()))


def _keys_in(spec: Resource) -> Iterator[tuple[str, str, str]]:
    for reference in spec.get("secretTargetRef", ()):  # KEDA's
        yield reference["name"], reference["key"], reference["key"]
    pod = spec["template"]["spec"] if "template" in spec else spec
    for volume in pod.get("volumes", ()):
        for source in volume.get("projected", {}).get("sources", ()):
            for item in source["secret"]["items"]:
                yield source["secret"]["name"], item["key"], item["path"]


@dataclass(frozen=True)
class Cluster:
    namespace: str | None
    context: str | None

    def secret(self, name: str) -> Resource:
        """As the cluster has it, or else a new one without any key."""
        found = self._kubectl("get", "secret", "--ignore-not-found", "--output=json", "--", name)
        return json.loads(found) if found else {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}

    def add(self, secret: Resource, values: Mapping[str, str]) -> None:
        """This fails if somebody has changed the Secret since it was read. No value shows on a command line."""
        encoded = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        verb = "replace" if "resourceVersion" in secret["metadata"] else "create"
        self._kubectl(verb, "--filename=-", stdin=json.dumps(secret | {"data": secret.get("data", {}) | encoded}))

    def _kubectl(self, *arguments: str, stdin: str = "") -> str:
        options = [f"--{name}={value}" for name, value in vars(self).items() if value]
        return _run("kubectl", *options, *arguments, stdin=stdin)


def _run(*command: str, stdin: str = "") -> str:
    try:
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    except FileNotFoundError:
        raise SdaError(f"This needs {command[0]}, which is not on the PATH.") from None
    if result.returncode:
        raise SdaError(f"{command[0]}: {' '.join(result.stderr.split())}")
    return result.stdout
