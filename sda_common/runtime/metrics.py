"""The metrics of every daemon. No label holds a user name or a path."""

from prometheus_client import Counter, Gauge, Histogram

MESSAGES = Counter("sda_messages", "Messages taken from a queue, by how each ended.", ["queue", "outcome"])
DURATION = Histogram(
    "sda_message_duration_seconds",
    "Time spent on a message.",
    ["queue"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, 6 * 3600),
)
PUBLISHED = Counter("sda_published", "Messages that the broker has confirmed.", ["routing_key"])
DEPENDENCY_UP = Gauge("sda_dependency_up", "Whether a server or storage passed its last check.", ["dependency"])
