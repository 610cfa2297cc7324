import asyncio

from inbox.announcing import Announcer
from inbox.entries import Entries
from inbox.sftp.settings import SftpSettings
from inbox.submitting import Submissions
from inbox.unpacking import BundleSettings, Unpacker
from inbox.watching import Watcher, WatchSettings
from sda_common.runtime.daemon import Daemon, run
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    inbox, settings = daemon.storage("inbox"), WatchSettings.load()
    announcer = Announcer(daemon.database, daemon.relay, inbox, InboxLayout.load())
    submissions = Submissions(
        Entries(daemon.database), daemon.storages, announcer, Unpacker(inbox, BundleSettings.load())
    )

    async def work() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Watcher(daemon.storages, announcer, settings).run())
            tasks.create_task(submissions.run())

    daemon.lead(work)
    if (sftp := SftpSettings.load()).host_key:
        from inbox.sftp.server import Server  # asyncssh costs time and memory that other nodes can spare

        daemon.keep_running(Server(sftp, announcer, daemon.settings.memory_mib).run)


def main() -> None:
    run("inbox", build)


if __name__ == "__main__":
    main()
