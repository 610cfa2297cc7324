"""The ingest daemon, except that it stops itself with SIGSTOP when it is about to delete its first object."""

import signal
import time

from ingest import __main__ as daemon
from sda_common.storage.posix import PosixStorage
from sda_common.storage.s3 import S3Storage

AWAKE = "awake, and has deleted"


def freeze_before_deleting(kind):
    delete = kind.delete

    def late_delete(self, *arguments):
        kind.delete = delete
        time.sleep(0.5)  # so that it has published what it had to, and holds no lock
        signal.raise_signal(signal.SIGSTOP)  # at this thread, or it would run on for a moment
        try:
            delete(self, *arguments)
        finally:
            print(AWAKE, flush=True)

    kind.delete = late_delete


if __name__ == "__main__":
    for each in (PosixStorage, S3Storage):
        freeze_before_deleting(each)
    daemon.main()
