from sda_common.errors import Problem


class Cause(Problem):
    """Why a file is stuck, and what to do about it. If several apply to a file, the first one is named."""

    DATABASE_OLDER = (
        "The database is older than the archive, so the node deletes nothing and blames no missing file on anybody.",
        "Run `sda catalog restore`, which merges the newest catalog. "
        "'The database is older than the archive' in the runbook has the whole procedure.",
    )
    INBOX_UNREADABLE = (
        "The inbox daemon cannot read an upload or a folder, so it is not announced.",
        "Let the user that sda-inbox runs as read it: correct its owner or mode, or the bucket's policy. "
        "The daemon then goes on by itself.",
    )
    ACCESSION_CONFLICT = (
        "Central EGA's accession was refused.",
        "Settle it with Central EGA's helpdesk. Then run `sda dead-letters discard {message}`, "
        "and `sda files retry {file}` to ask for an ID again.",
    )
    UPLOAD_GONE = (
        "The node has no good copy of the file, and the inbox no longer has a good upload.",
        "Run `sda files cancel {file}`. Then ask for a new upload, unless one has already taken its place.",
    )
    DEAD_LETTER = (
        "The node gave up on the file's task.",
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
    WORKER_SILENT = (
        "The daemon consumes its queue, but does not report to the database.",
        "Read the log of sda-{daemon}. Give it back its database, or restart it if it hangs.",
    )
    MAPPING_WAITS = (
        "A dataset's mapping names files that are not ready.",
        "See to the files that are stuck or on their way: the mapping is applied once all of its own are ready. "
        "If there are none, ask Central EGA's helpdesk for a corrected mapping.",
    )
    TRIGGER_MISSING = (
        "An accession ID has come for a file that the node was never asked to ingest.",
        "Ask Central EGA's helpdesk to send the file's trigger again, or which file was meant.",
    )
    OUTBOX_UNSENT = (
        "The file's message has not been published.",
        "Start sda-{daemon}, which publishes it. If that is running, `sda doctor` names the fault.",
    )
    OUTAGE = (
        "The daemon is waiting for a storage or a key.",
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
        "The file waits for a daemon, and has no task: somebody has changed the database by hand.",
        "Run `sda files retry {file}`, which adds the task again.",
    )
    CENTRAL_SILENT = (
        "No valid accession ID has come from Central EGA.",
        "Run `sda files retry {file}` to ask again. "
        "If that brings nothing, or only a dead letter, contact Central EGA's helpdesk.",
    )
