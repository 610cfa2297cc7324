"""The broker's definitions: the shipped topology, each daemon's rights, and the link to Central EGA."""

import json
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any

from sda_common.messaging.broker import EXCHANGE

Definitions = dict[str, list[dict[str, Any]]]

VHOST = "sda"


@dataclass(frozen=True)
class Rights:
    reads: tuple[str, ...]
    """Queues."""
    sends: tuple[str, ...]
    """Routing keys, apart from those of its own queues, to which it sends its retries."""


RIGHTS = {
    "interceptor": Rights(("from_cega",), ("ingest", "cancel", "accession", "mappings", "download", "files.error")),
    "inbox": Rights((), ("files.inbox",)),
    "ingest": Rights(
        ("ingest", "cancel", "rearchive", "discard"), ("archived", "files.error", "files.verified", "files.completed")
    ),
    "verify": Rights(("archived",), ("rearchive", "discard", "files.error", "files.verified")),
    "finalize": Rights(("accession",), ("files.completed",)),
}


def shipped() -> Definitions:
    definitions: Definitions = json.loads((resources.files("rabbitmq") / "definitions.json").read_bytes())
    return definitions


def permissions(daemon: str, user: str) -> Definitions:
    rights, who = RIGHTS[daemon], {"user": user, "vhost": VHOST}
    on_exchange = {"exchange": EXCHANGE, "write": _one_of(*rights.sends, *rights.reads), "read": _one_of()}
    return {
        "permissions": [{**who, "configure": _one_of(), "write": _one_of(EXCHANGE), "read": _one_of(*rights.reads)}],
        "topic_permissions": [who | on_exchange],
    }


def link(uri: str, upstream_queue: str, upstream_exchange: str) -> Definitions:
    """Federation brings Central EGA's messages in, and a shovel takes ours out under their own routing keys."""
    safely = {"ack-mode": "on-confirm", "reconnect-delay": 1}
    upstream = {"uri": uri, "queue": upstream_queue, **safely}
    shovel = {
        "src-uri": f"amqp:///{VHOST}",
        "src-queue": "to_cega",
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


def merged(*parts: Definitions) -> Definitions:
    whole: Definitions = {}
    for part in parts:
        for kind, items in part.items():
            whole.setdefault(kind, []).extend(items)
    return whole


def _one_of(*names: str) -> str:
    return f"^({'|'.join(map(re.escape, names))})$" if names else "^$"
