from ingest.archiving import Archiver
from ingest.discard import Discarder
from ingest.handlers import Handlers
from ingest.orders import Orders
from ingest.prechecking import Prechecker
from ingest.repair import Repairer
from sda_common.crypt4gh.keys import Keyring
from sda_common.messaging.messages import Cancel, Discard, Ingest, Precheck, Rearchive
from sda_common.runtime.capacity import REPAIRS_AT_ONCE
from sda_common.runtime.daemon import Daemon, Need, run
from sda_common.states import State

PRECHECKS_AT_ONCE = 4


def build(daemon: Daemon) -> None:
    inbox, archive = daemon.storage("inbox"), daemon.storage("archive", writing=True)
    keyring = Keyring.load()
    keys = daemon.keys(keyring.paths, publishing=True)
    handlers = Handlers(
        daemon.database,
        Orders(daemon.database, inbox),
        Archiver(daemon.claims, daemon.storages, keyring, keys),
        Repairer(daemon.claims, daemon.storages),
    )
    needs: list[Need] = [inbox, archive, keys]
    daemon.handle(Ingest, handlers.ingest, stage=State.SUBMITTED, needs=needs)
    daemon.handle(Rearchive, handlers.rearchive, stage=State.SUBMITTED, needs=needs, slots=REPAIRS_AT_ONCE)
    # These wait neither behind long copies nor for room in the archive.
    prechecker = Prechecker(daemon.database, inbox, keyring, keys)
    daemon.handle(Precheck, prechecker.precheck, needs=[inbox, keys], slots=PRECHECKS_AT_ONCE)
    daemon.handle(Cancel, handlers.cancel)
    daemon.handle(Discard, Discarder(daemon.claims, daemon.storages).discard)


def main() -> None:
    run("ingest", build)


if __name__ == "__main__":
    main()
