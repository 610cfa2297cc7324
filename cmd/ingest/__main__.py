from ingest.archive import Archiver
from ingest.discard import Discarder
from ingest.orders import Orders, cancel, repeat_answer
from ingest.precheck import Prechecker
from ingest.repair import Repairer
from sda_common import pipeline
from sda_common.crypt4gh.keys import Keyring
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.preservation.placement import Placement
from sda_common.worker.capacity import REPAIRS_AT_ONCE


def build(daemon: Daemon) -> None:
    inbox, archives = daemon.storage("inbox"), daemon.storages_of("archive", writing=True)
    placement = Placement(daemon.storages)
    keyring = Keyring.load(daemon.environment)
    keys = daemon.keys(keyring.paths, publishing=True)

    daemon.handle(pipeline.PRECHECK, Prechecker(inbox, keyring, keys).precheck, needs=[inbox, keys])
    daemon.handle(pipeline.TRIGGER, Orders(inbox).trigger, needs=[inbox])
    daemon.handle(pipeline.ARCHIVE, Archiver(placement, keyring, keys).archive, needs=[inbox, *archives, keys])
    daemon.handle(pipeline.REPEAT_ANSWER, repeat_answer)
    daemon.handle(pipeline.CANCEL, cancel)
    daemon.handle(pipeline.DISCARD, Discarder(daemon.storages).discard)
    daemon.handle(pipeline.REPAIR, Repairer(placement).repair, needs=[inbox, *archives], large=REPAIRS_AT_ONCE)


def main() -> None:
    run("ingest", build)


if __name__ == "__main__":
    main()
