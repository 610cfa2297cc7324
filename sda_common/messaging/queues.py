"""The queues of rabbitmq/definitions.json, and who takes messages from each."""

FROM_CENTRAL = "from_cega"
TO_CENTRAL = "to_cega"
DOWNLOAD = "download"
CANARY = "canary"

CONSUMER_OF = {
    FROM_CENTRAL: "interceptor",
    "ingest": "ingest",
    "cancel": "ingest",
    "rearchive": "ingest",
    "discard": "ingest",
    "archived": "verify",
    "accession": "finalize",
}

FOR_OTHERS = {
    TO_CENTRAL: ("files.inbox", "files.verified", "files.completed", "files.error"),
    "mappings": ("mappings",),
}
"""Queues that no daemon consumes, with the routing keys that lead to them."""
