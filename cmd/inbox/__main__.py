from inbox.announcer import Announcer
from inbox.job_entries import EntryTaker
from inbox.sftp.settings import SftpSettings
from inbox.submissions import FanOut
from inbox.unpacker import BundleSettings, Unpacker
from inbox.watcher import Watcher, WatchSettings
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    inbox, layout, settings = daemon.storage("inbox"), daemon.load(InboxLayout), daemon.load(WatchSettings)
    announcer = Announcer(daemon.database, daemon.pool.tell_due, inbox, layout)
    taker = EntryTaker(daemon.storages, announcer, Unpacker(inbox, daemon.load(BundleSettings)), daemon.settings)

    daemon.lead(lambda: Watcher(daemon.storages, announcer, settings).run())
    daemon.handle(pipeline.SUBMISSION, FanOut(daemon.database, layout).fan_out, small=1)
    daemon.handle(pipeline.JOB_ENTRY, taker.take, needs=[inbox], small=32, large=2)
    if (sftp := daemon.load(SftpSettings)).host_key:
        from inbox.sftp.server import Server  # asyncssh costs time and memory that other nodes can spare

        daemon.keep_running(Server(sftp, announcer, daemon.settings.memory_mib, daemon.environment).run)


def main() -> None:
    run("inbox", build)


if __name__ == "__main__":
    main()
