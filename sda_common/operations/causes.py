from sda_common.errors import Problem


class Cause(Problem):
    """Why a file is stuck, and what to do about it. If several apply to a file, the first one is named."""

    ACCESSION_CONFLICT = (
        "Central EGA's accession was refused.",
        "Settle it with Central EGA's helpdesk. Then run `sda dead-letters discard {message}`, "
        "and `sda files retry {file}` to ask for an ID again.",
    )
    DEAD_LETTER = (
        "The node gave up on the file's message.",
        "Fix the cause that the reason names, then run `{revive}`.",
    )
    WORKER_DIED = (
        "The worker that held the file has gone silent.",
        "Make sure that a replica of sda-{daemon} is running: it takes over when the lease ends. "
        "Look in the dead worker's log for why it stopped.",
    )
    JOB_STALLED = (
        "A worker holds the file and reads nothing.",
        "Check the storage that sda-{daemon} uses. If it is sound, restart the worker.",
    )
    BROKER_DOWN = ("The broker cannot be used.", "Bring RabbitMQ back; `sda doctor` names the fault.")
    NO_CONSUMER = ("Nobody consumes the file's queue.", "Start sda-{daemon}, which consumes the queue `{queue}`.")
    MAPPING_WAITS = (
        "A dataset's mapping names files that are not ready.",
        "Look at them with `sda files show ACCESSION`. The mapping is applied once they are ready. "
        "If the node has never had them, ask Central EGA's helpdesk for a corrected mapping.",
    )
    OUTBOX_UNSENT = (
        "The file's message has not been published.",
        "Start sda-{daemon}, which publishes it. If that is running, `sda doctor` names the fault.",
    )
    OUTAGE = (
        "The daemon is waiting for storage.",
        "Bring back what the detail names. sda-{daemon} then goes on by itself.",
    )
    RETRY_DUE = (
        "An attempt has failed, and another is due.",
        "Fix the cause, then wait until {due} or run `sda files retry {file}`.",
    )
    LINK_DOWN = (
        "The link to Central EGA is down.",
        "Mend the shovel or the federation link; `sda doctor` says which. Waiting messages are then delivered.",
    )
    BACKLOG = ("The file waits behind others.", "Wait, or add replicas of sda-{daemon} or raise its SDA_CONCURRENCY.")
    MESSAGE_LOST = (
        "The file's message is no longer in its queue.",
        "Run `sda files retry {file}`, and make sure that sda-janitor is running: it sends such messages again.",
    )
    CENTRAL_SILENT = (
        "Central EGA has not sent the accession ID.",
        "Run `sda files retry {file}` to ask again. If that brings nothing, contact Central EGA's helpdesk.",
    )
