"""The broker's definitions: the shipped topology, each daemon's rights, and the link to Central EGA."""

import base64
import hashlib
import json
import os
import re
from importlib import resources
from typing import Any
from urllib.parse import quote

from sda_common import pipeline
from sda_common.broker.connection import EXCHANGE

Definitions = dict[str, list[dict[str, Any]]]

_HASHING = "rabbit_password_hashing_sha256"

VHOST = "sda"
OBSERVERS = ("janitor", "api")
"""The daemons that look at the queues and the link. Their users also have the tag `monitoring`."""


def shipped() -> Definitions:
    definitions: Definitions = json.loads((resources.files("rabbitmq") / "definitions.json").read_bytes())
    return definitions


def user(name: str, password: str, *tags: str) -> Definitions:
    salt = os.urandom(4)
    hashed = base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()
    return {"users": [{"name": name, "password_hash": hashed, "hashing_algorithm": _HASHING, "tags": tags}]}


def daemon_user(daemon: str, name: str, password: str) -> Definitions:
    return user(name, password, "monitoring") if daemon in OBSERVERS else user(name, password)


def permissions(daemon: str, name: str) -> Definitions:
    who = {"user": name, "vhost": VHOST}
    own = [queue for queue, consumer in pipeline.CONSUMER_OF.items() if consumer == daemon]
    # Counting the messages in a queue takes a right to it.
    counted = pipeline.QUEUES if daemon in OBSERVERS else []
    return {
        "permissions": [{**who, "configure": _one_of(), "write": _one_of(EXCHANGE, *counted), "read": _one_of(*own)}],
        "topic_permissions": [
            {**who, "exchange": EXCHANGE, "write": _one_of(*pipeline.routing_keys_of(daemon)), "read": _one_of()}
        ],
    }


def link(uri: str, upstream_queue: str, upstream_exchange: str, vhost: str = VHOST) -> Definitions:
    """Federation brings Central EGA's messages in, and a shovel takes ours out under their own routing keys."""
    safely = {"ack-mode": "on-confirm", "reconnect-delay": 1}
    upstream = {"uri": uri, "queue": upstream_queue, **safely}
    shovel = {
        "src-uri": f"amqp:///{quote(vhost, safe='')}",
        "src-queue": pipeline.TO_CENTRAL,
        "dest-uri": uri,
        "dest-exchange": upstream_exchange,
        **safely,
    }
    return {
        "parameters": [
            {"vhost": VHOST, "component": "federation-upstream", "name": "central-ega", "value": upstream},
            {"vhost": VHOST, "component": "shovel", "name": "to-central-ega", "value": shovel},
        ]
    }


def moved_to(vhost: str, definitions: Definitions) -> Definitions:
    """The same for a vhost of another name, which exists already."""
    return {
        kind: [item | {"vhost": vhost} if "vhost" in item else item for item in items]
        for kind, items in definitions.items()
        if kind != "vhosts"
    }


def merged(*parts: Definitions) -> Definitions:
    whole: Definitions = {}
    for part in parts:
        for kind, items in part.items():
            whole.setdefault(kind, []).extend(items)
    return whole


def _one_of(*names: str) -> str:
    return f"^({'|'.join(map(re.escape, names))})$" if names else "^$"
