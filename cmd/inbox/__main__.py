import asyncio

from inbox.announcer import Announcer
from inbox.job_entries import EntryTaker
from inbox.quota import Quotas
from inbox.removal import Remover
from inbox.s3.multipart_uploads import MultipartUploads
from inbox.s3.part_stores import part_store_of
from inbox.s3.settings import S3InboxSettings
from inbox.sftp.settings import SftpSettings
from inbox.submissions import FanOut
from inbox.unpacker import BundleSettings, Unpacker
from inbox.watcher import Watcher, WatchSettings
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, Work, run
from sda_common.storage.layout import InboxLayout

_MIB_BESIDE_UPLOADS = 200
_SECONDS_TO_PUBLISH_AGAIN = 3600
_PUBLISH = "UPDATE inbox_access SET sftp_address = $1, sftp_fingerprint = $2, s3_url = $3, quota_bytes = $4"


def build(daemon: Daemon) -> None:
    inbox, layout, settings = daemon.storage("inbox"), daemon.load(InboxLayout), daemon.load(WatchSettings)
    announcer = Announcer(daemon.database, daemon.pool.tell_due, inbox, layout)
    taker = EntryTaker(daemon.storages, announcer, Unpacker(inbox, daemon.load(BundleSettings)), daemon.settings)

    daemon.handle(pipeline.SUBMISSION, FanOut(daemon.database, layout).fan_out, small=1)
    daemon.handle(pipeline.JOB_ENTRY, taker.take, needs=[inbox], small=32, large=2)
    in_parts = MultipartUploads(announcer, part_store_of(inbox), daemon.load(S3InboxSettings).abandoned_after)
    daemon.handle(pipeline.JOIN, in_parts.join, needs=[inbox], small=4, large=4)
    daemon.handle(pipeline.REMOVE, Remover(daemon.storages, announcer, in_parts).remove, needs=[inbox], small=16)
    chores = _serve_uploaders(daemon, announcer, in_parts)

    async def lead() -> None:
        async with asyncio.TaskGroup() as group:
            for chore in (Watcher(daemon.storages, announcer, settings).run, *chores):
                group.create_task(chore())

    daemon.lead(lead)


def _serve_uploaders(daemon: Daemon, announcer: Announcer, in_parts: MultipartUploads) -> list[Work]:
    """Returns the work that goes with it, for one replica to do. A node imports only the servers that it runs."""
    sftp, s3 = daemon.load(SftpSettings), daemon.load(S3InboxSettings)
    quotas, chores = Quotas(announcer, sftp.quota_bytes), list[Work]()
    memory_mib = (daemon.settings.memory_mib - _MIB_BESIDE_UPLOADS) // (2 if sftp.host_key and s3.url else 1)
    address = fingerprint = None
    if sftp.host_key:
        from inbox.sftp.server import Server

        server = Server(sftp, announcer, quotas, memory_mib, daemon.environment)
        address, fingerprint = server.address, server.fingerprint
        daemon.keep_running(server.run)
        daemon.watch("directory", server.directory.check, server.directory.settings.cache_seconds)
    if s3.url:
        from inbox.s3.server import S3Server

        s3_server = S3Server(s3, announcer, in_parts, quotas, memory_mib, daemon.environment)
        daemon.keep_running(s3_server.run, s3_server.drain)
        daemon.keep_running(s3_server.descriptions.keep_saving)
        chores.append(in_parts.keep_sweeping)

    async def publish() -> None:
        """Again and again, since a restored database has older values."""
        while True:
            await daemon.database.execute(_PUBLISH, address, fingerprint, s3.url or None, sftp.quota_bytes)
            await asyncio.sleep(_SECONDS_TO_PUBLISH_AGAIN)

    daemon.keep_running(publish)
    return chores


def main() -> None:
    run("inbox", build)


if __name__ == "__main__":
    main()
