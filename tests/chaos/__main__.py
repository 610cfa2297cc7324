"""Sends many files through a node with default settings while it is vandalised, then checks the promises.

In the first part, processes are killed and frozen, storages swapped and copies damaged, while an operator erases files
and moves the archive. In the second, a dump from the middle of the first is restored under the running daemons, and the
operator follows the runbook.
"""

import argparse
import asyncio
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from sda.local.node import LocalNode
from tests.chaos import checks
from tests.chaos.operator import Operator
from tests.chaos.traffic import Traffic
from tests.chaos.vandal import Vandal
from tests.harness import dumps
from tests.harness.commands import sda
from tests.harness.rig import rigged
from tests.harness.waiting import eventually

# By seed, so that three seeds cover each kind of inbox and archive. The backup is of the inbox's kind.
STORAGE = [{"inbox": "s3", "archive": "posix"}, {"inbox": "s3", "archive": "s3"}, {"inbox": "posix", "archive": "s3"}]
SECONDS_TO_RECOVER = 300
SECONDS_FOR_A_COMMAND = 1800  # a check or a move of every file
BURSTS_AROUND_THE_RESTORE = 3


class Failed(Exception):
    pass


async def until_none(find_faults):
    deadline = time.monotonic() + SECONDS_TO_RECOVER
    while faults := await find_faults():
        if time.monotonic() > deadline:
            raise Failed(*faults)
        await asyncio.sleep(1)


async def operate(rig, *command):
    result = await sda(*command, env=rig.node.env, seconds=SECONDS_FOR_A_COMMAND)
    if result.status:
        raise Failed(f"sda {' '.join(command)}: {result.out}{result.err}")


async def vandalise(rig, traffic, vandal, seed, fault_count):
    """Returns the seconds from the last fault to the last answer."""
    operator, has_erased = Operator(rig, traffic), False
    async with asyncio.TaskGroup() as tasks:
        # Each fault is aimed at a burst of files that are on their way.
        for number in range(fault_count):
            await traffic.send_burst(tasks)
            if number == fault_count // 2:
                await rig.database.execute("SELECT")  # which waits for PostgreSQL to be back
                await dumps.dump(rig, rig.node.path / "dump")
            # The dump knows nothing of these two, so its restore must undo neither.
            if number == fault_count * 2 // 3:
                await operator.begin_a_move()
            if number > fault_count // 2 and not has_erased:
                has_erased = await operator.begin_an_erasure()
            await vandal.strike(random.Random(f"{seed} {number}"), number, tasks)
    calm = time.monotonic()
    await until_none(lambda: checks.faults_in_answers(traffic))
    seconds = time.monotonic() - calm

    if not has_erased:
        await operator.begin_an_erasure()
    await asyncio.wait_for(operator.until_done(), SECONDS_FOR_A_COMMAND)
    await until_none(lambda: checks.faults_in_erasures(rig, traffic))
    await until_none(lambda: checks.faults_in_datasets(rig, traffic))
    await until_none(lambda: checks.faults_in_exports(rig, traffic))
    await operate(rig, "fixity", "check", "--all")
    await until_none(lambda: checks.faults_in_archive(rig, traffic))
    return seconds


async def restore_an_older_database(rig, traffic):
    kept = await checks.files_by_role(rig)
    async with asyncio.TaskGroup() as tasks:
        await traffic.send_burst(tasks)
        await dumps.restore(rig, rig.node.path / "dump")
        for _ in range(BURSTS_AROUND_THE_RESTORE - 1):
            await traffic.send_burst(tasks)
    await eventually(lambda: rig.database.fetchval("SELECT database_is_older()"))
    await asyncio.sleep(70)  # the operator comes late: by now every old task has been taken up again

    await operate(rig, "catalog", "restore")
    await traffic.send_everything_again()
    await until_none(lambda: checks.faults_in_answers(traffic))
    await until_none(lambda: checks.faults_in_datasets(rig, traffic))
    await operate(rig, "fixity", "check", "--all")
    await until_none(lambda: checks.faults_in_exports(rig, traffic))
    await until_none(lambda: checks.faults_in_what_was_kept(rig, kept))
    await until_none(lambda: checks.faults_in_erasures(rig, traffic))


async def chaos(folder, seed, file_count, fault_count):
    storage, started = STORAGE[seed % len(STORAGE)], time.monotonic()
    kinds, settings = storage | {"backup": storage["inbox"]}, {"SDA_ARCHIVE_2_LOCATION": str(folder / "archive-2")}
    async with rigged(folder, LocalNode, storage=kinds, settings=settings, replicas=2) as rig:
        traffic = Traffic(rig, random.Random(seed), file_count, fault_count + BURSTS_AROUND_THE_RESTORE)
        vandal = Vandal(rig)
        seconds = await vandalise(rig, traffic, vandal, seed, fault_count)
        await restore_an_older_database(rig, traffic)
        await until_none(lambda: checks.faults_in_wrong_storages(rig, vandal.wrong_storages))

    good = sum(upload.plaintext is not None for upload in traffic.uploads + traffic.erased)
    print(f"seed {seed}: {storage['inbox']} inbox, {storage['archive']} archive, {good} good, {file_count - good} bad")
    print(f"{fault_count} faults: {', '.join(f'{count} {kind}' for kind, count in sorted(vandal.done.items()))}")
    print(f"{len(vandal.damaged)} copies were damaged and {len(traffic.erased)} files erased")
    print("the archive was moved, and an older database was restored")
    print(f"{time.monotonic() - started:.0f} s in all; the last answer came {seconds:.0f} s after the last fault")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("seed", "files", "faults"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="sda-chaos-"))
    try:
        asyncio.run(chaos(folder, options.seed, options.files, options.faults))
    except Failed as failure:
        faults = failure.args
        sys.exit("\n".join([*faults[:20], f"FAILED with {len(faults)} faults. The node's logs are in {folder}."]))
    shutil.rmtree(folder)
    print("passed: every good file completed and can be exported, every bad one was answered, both copies are right,")
    print("and the datasets have their files, which are gone from the inbox. Nothing is left of the erased files")


if __name__ == "__main__":
    main()
