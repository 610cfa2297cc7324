from sda_common import pipeline
from sda_common.crypt4gh.keys import Keyring
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.preservation import checks
from verify.inspection import Inspectors, InspectSettings
from verify.proof import Prover
from verify.verifier import Verifier


def build(daemon: Daemon) -> None:
    archives, keyring = daemon.storages_of("archive"), Keyring.load(daemon.environment)
    keys = daemon.keys(keyring.paths)
    verifier = Verifier(Prover(daemon.storages, keyring, keys), Inspectors(daemon.load(InspectSettings)))

    async def require_ready() -> None:
        await checks.require_one_of_each(daemon.storages, "archive")
        await keys.require_all()

    deep_check = checks.Check(verifier.verify_again, require_ready)
    daemon.handle(pipeline.VERIFY, verifier.verify, needs=[*archives, keys])
    daemon.handle(pipeline.DEEP_CHECK, deep_check, needs=[*archives, keys], **checks.AT_ONCE)


def main() -> None:
    run("verify", build)


if __name__ == "__main__":
    main()
