"""The queues of rabbitmq/definitions.json, and who sends to and takes from each."""

FROM_CENTRAL = "from_cega"
TO_CENTRAL = "to_cega"
DOWNLOAD = "download"
CANARY = "canary"

CONSUMER_OF = {
    FROM_CENTRAL: "interceptor",
    "ingest": "ingest",
    "precheck": "ingest",
    "cancel": "ingest",
    "rearchive": "ingest",
    "discard": "ingest",
    "archived": "verify",
    "accession": "finalize",
    "mappings": "mapper",
    "clear": "mapper",
}

UNREPORTED = {
    TO_CENTRAL: ("files.inbox", "files.verified", "files.completed", "files.error"),
    FROM_CENTRAL: (FROM_CENTRAL,),  # a parked message that is replayed
}
"""Queues whose consumers do not mark outbox rows as handled, with the routing keys that lead to them."""

ALL = list(dict.fromkeys([*CONSUMER_OF, *UNREPORTED, DOWNLOAD, CANARY]))

SENDS = {
    "interceptor": ("ingest", "cancel", "accession", "mappings", DOWNLOAD, "files.error"),
    "inbox": ("files.inbox", "precheck"),
    "ingest": ("archived", "files.error", "files.verified", "files.completed"),
    "verify": ("rearchive", "discard", "files.error", "files.verified"),
    "finalize": ("rearchive", "files.completed"),
    "mapper": ("rearchive",),
    "janitor": ("archived", "rearchive", "clear", "files.verified", CANARY),
}
"""The routing keys of each daemon, apart from those of its own queues, to which it sends its retries."""

DAEMONS = (*SENDS, "api", "notify", "collector")


def sender_of(routing_key: str) -> str:
    """A daemon that may send the key: its consumer, or else the last one in the pipeline that does."""
    senders = [daemon for daemon, keys in SENDS.items() if routing_key in keys and daemon != "janitor"]
    return CONSUMER_OF.get(routing_key) or senders[-1]
