from sda_common.crypt4gh.keys import Keyring
from sda_common.messaging.messages import Archived
from sda_common.runtime.checks import Checks
from sda_common.runtime.daemon import Daemon, run
from sda_common.states import State
from verify.inspecting import Inspectors, InspectSettings
from verify.proving import Prover
from verify.verifying import Verifier


def build(daemon: Daemon) -> None:
    archive, keyring = daemon.storage("archive"), Keyring.load()
    keys = daemon.keys(keyring.paths)
    verifier = Verifier(daemon.claims, Prover(daemon.storages, keyring, keys), Inspectors(InspectSettings.load()))
    daemon.handle(Archived, verifier.verify, stage=State.ARCHIVED, needs=[archive, keys])

    async def require_ready() -> None:
        await daemon.storages.check("archive")
        await keys.require_all()

    daemon.keep_running(
        lambda: Checks(daemon.database, daemon.claims, require_ready, verifier.verify_again).serve("verify")
    )


def main() -> None:
    run("verify", build)


if __name__ == "__main__":
    main()
