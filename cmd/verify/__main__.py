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
    daemon.key_ids += keyring.paths
    verifier = Verifier(daemon.claims, Prover(daemon.database, archive, keyring), Inspectors(InspectSettings.load()))
    daemon.handle(Archived, verifier.verify, stage=State.ARCHIVED, needs=[archive])
    daemon.keep_running(
        lambda: Checks(daemon.database, daemon.claims, [archive], verifier.verify_again).serve("verify")
    )


def main() -> None:
    run("verify", build)


if __name__ == "__main__":
    main()
