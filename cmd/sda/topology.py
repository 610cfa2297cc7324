"""The broker's definitions: the shipped topology, each daemon's rights, and the link to Central EGA."""

import json
import re
from importlib import resources
from typing import Any

from sda_common.messaging import queues
from sda_common.messaging.broker import EXCHANGE

Definitions = dict[str, list[dict[str, Any]]]

VHOST = "sda"


SENDS = {
    "interceptor": ("ingest", "cancel", "accession", "mappings", queues.DOWNLOAD, "files.error"),
    "inbox": ("files.inbox",),
    "ingest": ("archived", "files.error", "files.verified", "files.completed"),
    "verify": ("rearchive", "discard", "files.error", "files.verified"),
    "finalize": ("files.completed",),
    "janitor": ("archived", "rearchive", "files.verified", queues.CANARY),
}
"""The routing keys of each daemon, apart from those of its own queues, to which it sends its retries."""


def shipped() -> Definitions:
    definitions: Definitions = json.loads((resources.files("rabbitmq") / "definitions.json").read_bytes())
    return definitions


def permissions(daemon: str, user: str) -> Definitions:
    who = {"user": user, "vhost": VHOST}
    own = [queue for queue, consumer in queues.CONSUMER_OF.items() if consumer == daemon]
    # Counting the messages in a queue takes a right to it.
    counted = [*queues.CONSUMER_OF, *queues.FOR_OTHERS, queues.CANARY] if daemon == "janitor" else []
    return {
        "permissions": [{**who, "configure": _one_of(), "write": _one_of(EXCHANGE, *counted), "read": _one_of(*own)}],
        "topic_permissions": [{**who, "exchange": EXCHANGE, "write": _one_of(*SENDS[daemon], *own), "read": _one_of()}],
    }


def link(uri: str, upstream_queue: str, upstream_exchange: str) -> Definitions:
    """Federation brings Central EGA's messages in, and a shovel takes ours out under their own routing keys."""
    safely = {"ack-mode": "on-confirm", "reconnect-delay": 1}
    upstream = {"uri": uri, "queue": upstream_queue, **safely}
    shovel = {
        "src-uri": f"amqp:///{VHOST}",
        "src-queue": queues.TO_CENTRAL,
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
