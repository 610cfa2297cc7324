"""Every kind of task, in the order in which a file meets them.

docs/developer/tasks.md has the steps for adding one.
"""

from dataclasses import KW_ONLY, dataclass

from sda_common.states import State

DAEMONS = ("interceptor", "inbox", "ingest", "verify", "finalize", "mapper", "janitor", "api", "notify", "collector")

FROM_CENTRAL = "from_cega"
TO_CENTRAL = "to_cega"
DOWNLOAD = "download"
CANARY = "canary"


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    daemon: str
    """The daemon that works on tasks of this kind."""
    queue: str | None = None
    """Where a message says that one is due. Without a queue, the daemon finds it by polling."""
    _: KW_ONLY
    added_by: tuple[str, ...] = ()
    """The other daemons that add such tasks, and so may publish to the queue."""
    state: State | None = None
    """The state in which a file waits for it. If the task is given up, that file has failed.

    files/changes.py adds the tasks that every file in a state needs. A handler adds any other.
    """
    locks_file: bool = False
    """Whether it needs its file to itself, because it reads or writes the file's copies.

    Such a task has its file's size, and so may be a large one. So may a join and a job's entry.
    """
    after: tuple[str, ...] = ()
    """The kinds whose earlier tasks for the same inbox path have to end first."""
    is_outbound: bool = False
    """Whether the task is to publish its body, under its name. Every daemon that adds such a task also does that."""

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    @property
    def daemons(self) -> tuple[str, ...]:
        return (self.daemon, *self.added_by)

    @property
    def routing_key(self) -> str:
        return self.name if self.is_outbound else queue_of(self.name)


KINDS: dict[str, Kind] = {}

_TAKE_ORDERS = ("interceptor", "api")  # the API does so on a standalone node
_TRIGGER_AND_CANCEL = ("trigger", "cancel")
_ANSWERS = ("files.verified", "files.completed", "files.error")

# From an upload to its accession ID.
ANNOUNCEMENT = Kind("files.inbox", "inbox", TO_CENTRAL, after=("files.inbox",), is_outbound=True)
PRECHECK = Kind("precheck", "ingest", "precheck", added_by=("inbox",))
TRIGGER = Kind("trigger", "ingest", "ingest", added_by=_TAKE_ORDERS, after=_TRIGGER_AND_CANCEL)
ARCHIVE = Kind("archive", "ingest", "ingest", added_by=("verify", "finalize"), state=State.SUBMITTED, locks_file=True)
VERIFY = Kind("verify", "verify", "archived", added_by=("ingest",), state=State.ARCHIVED, locks_file=True)
VERIFIED = Kind(
    "files.verified", "verify", TO_CENTRAL, added_by=("ingest", "janitor"), after=_ANSWERS, is_outbound=True
)
ACCESSION = Kind("accession", "finalize", "accession", added_by=_TAKE_ORDERS, after=_TRIGGER_AND_CANCEL)
BACKUP = Kind("backup", "finalize", "accession", state=State.VERIFIED, locks_file=True)
COMPLETED = Kind("files.completed", "finalize", TO_CENTRAL, added_by=("ingest",), after=_ANSWERS, is_outbound=True)

# When a trigger is repeated, an upload is bad, or a file is not wanted.
REPEAT_ANSWER = Kind("repeat_answer", "ingest", "ingest")
ERROR = Kind("files.error", "ingest", TO_CENTRAL, added_by=("verify", "interceptor"), after=_ANSWERS, is_outbound=True)
CANCEL = Kind("cancel", "ingest", "cancel", added_by=("interceptor",), after=_TRIGGER_AND_CANCEL)
DISCARD = Kind("discard", "ingest", "discard", added_by=("verify",), locks_file=True)

# Datasets.
MAPPING = Kind("mapping", "mapper", "mappings", added_by=_TAKE_ORDERS)
DATASET_STATUS = Kind("dataset_status", "mapper", "mappings", added_by=_TAKE_ORDERS)
CLEAR = Kind("clear", "mapper", "clear", added_by=("janitor",), locks_file=True)

# Keeping the copies good.
CHECK = Kind("check", "janitor", locks_file=True)
DEEP_CHECK = Kind("deep_check", "verify", locks_file=True)
REPAIR = Kind("repair", "ingest", "rearchive", added_by=("mapper", "janitor"), locks_file=True)
MOVE = Kind("move", "janitor", locks_file=True)

# The S3 inbox. It makes one object of the parts of an upload, and announces that.
JOIN = Kind("join", "inbox")

# An operator has chosen something in the inbox for removal.
REMOVE = Kind("remove", "inbox")

# Jobs.
SUBMISSION = Kind("submission", "inbox")
JOB_ENTRY = Kind("job_entry", "inbox")

# An invalid message from Central EGA is a dead letter from the start. Replaying it publishes it to that queue again.
PARKED = Kind(FROM_CENTRAL, "interceptor", FROM_CENTRAL, is_outbound=True)
# A daemon adds this for itself, with its lease already taken, for work that only one replica may do at a time.
HOLD = Kind("hold", "any")

CONSUMER_OF = {FROM_CENTRAL: "interceptor"} | {
    kind.queue: kind.daemon for kind in KINDS.values() if kind.queue and not kind.is_outbound
}
QUEUES = [*CONSUMER_OF, TO_CENTRAL, DOWNLOAD, CANARY]


def routing_keys_of(daemon: str) -> list[str]:
    """What a daemon may publish."""
    for_tasks = [kind.routing_key for kind in KINDS.values() if kind.queue and daemon in kind.daemons]
    others = {"interceptor": [DOWNLOAD], "janitor": [CANARY]}.get(daemon, [])
    return list(dict.fromkeys(for_tasks + others))


def queue_of(name: str) -> str:
    """A kind that has no queue, or that only a newer release knows, goes by its name wherever queues are shown."""
    return KINDS[name].queue or name if name in KINDS else name


def kinds_in(queue: str) -> list[str]:
    return [name for name in KINDS if queue_of(name) == queue]
