from sda_common.crypt4gh.keys import Keyring
from sda_common.messaging.messages import Archived
from sda_common.runtime.daemon import Daemon, run
from sda_common.states import State
from verify.verifying import Verifier


def build(daemon: Daemon) -> None:
    archive = daemon.storage("archive")
    verifier = Verifier(daemon.database, daemon.claims, archive, Keyring.load())
    daemon.handle(Archived, verifier.verify, stage=State.ARCHIVED, needs=[archive])


def main() -> None:
    run("verify", build)


if __name__ == "__main__":
    main()
