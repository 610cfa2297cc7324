from ingest.archiving import Archiver
from ingest.handlers import Handlers
from ingest.orders import Orders
from ingest.prechecking import Prechecker
from sda_common.crypt4gh.keys import Keyring
from sda_common.database.files import CancelSettings
from sda_common.messaging.messages import Cancel, Discard, Ingest, Precheck, Rearchive
from sda_common.runtime.capacity import REPAIRS_AT_ONCE
from sda_common.runtime.daemon import Daemon, run
from sda_common.states import State

PRECHECKS_AT_ONCE = 4


def build(daemon: Daemon) -> None:
    inbox, archive = daemon.storage("inbox"), daemon.storage("archive", writing=True)
    orders = Orders(daemon.database, inbox, CancelSettings.load().grace)
    keyring = Keyring.load()
    daemon.key_ids += keyring.paths
    handlers = Handlers(daemon.database, orders, Archiver(daemon.claims, inbox, archive, keyring))
    daemon.handle(Ingest, handlers.ingest, stage=State.SUBMITTED, needs=[inbox, archive])
    daemon.handle(Rearchive, handlers.rearchive, stage=State.SUBMITTED, needs=[inbox, archive], slots=REPAIRS_AT_ONCE)
    # These wait neither behind long copies nor for room in the archive.
    daemon.handle(
        Precheck, Prechecker(daemon.database, inbox, keyring).precheck, needs=[inbox], slots=PRECHECKS_AT_ONCE
    )
    daemon.handle(Cancel, handlers.cancel)
    daemon.handle(Discard, handlers.discard)


def main() -> None:
    run("ingest", build)


if __name__ == "__main__":
    main()
