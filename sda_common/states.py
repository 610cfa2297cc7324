"""The node's fixed words. This imports next to nothing, so that the command can offer them without delay."""

from enum import StrEnum

DRAINING = "draining"
"""What a daemon says of itself between SIGTERM and its end."""


class State(StrEnum):
    """Where a file is. The database knows which moves are allowed, and refuses the others."""

    UPLOADED = "uploaded"
    SUBMITTED = "submitted"
    ARCHIVED = "archived"
    VERIFIED = "verified"
    READY = "ready"
    REJECTED = "rejected"
    FAILED = "failed"
    CANCELLED = "cancelled"


BEING_INGESTED = (State.SUBMITTED, State.ARCHIVED)
"""Central EGA has asked for a file in these states, and has had no answer yet."""


class Canceller(StrEnum):
    """Who has cancelled a file."""

    CENTRAL = "central"
    OPERATOR = "operator"


class Role(StrEnum):
    """What a token allows."""

    SUBMITTER = "submitter"
    VIEWER = "viewer"
    OPERATOR = "operator"


class Condition(StrEnum):
    """Of one stored copy of a body, when it was last read. A copy is pending until it has been written whole."""

    GOOD = "good"
    DAMAGED = "damaged"
    MISSING = "missing"
    PENDING = "pending"


class DatasetStatus(StrEnum):
    REGISTERED = "registered"
    RELEASED = "released"
    DEPRECATED = "deprecated"


class InboxKind(StrEnum):
    """Why something lies in the inbox."""

    UNFINISHED = "unfinished"
    TEMPORARY = "temporary"
    UNREADABLE = "unreadable"
    STRAY = "stray"
    BUNDLE = "bundle"
    NEW = "new"
    WAITING = "waiting"
    INGESTING = "ingesting"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    KEPT = "kept"


class Grouping(StrEnum):
    """What a report has a row for."""

    USER = "user"
    DATASET = "dataset"
    MONTH = "month"
