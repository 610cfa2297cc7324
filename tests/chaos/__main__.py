"""Sends many files through a node with default settings while its processes are killed, then checks the promises."""

import argparse
import asyncio
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.checks import faults_in_answers, faults_in_archive
from tests.chaos.traffic import Traffic
from tests.chaos.vandal import vandalise
from tests.harness.rig import rigged

# By seed, so that three seeds cover each kind of inbox and archive. The backup is of the inbox's kind.
STORAGE = [{"inbox": "s3", "archive": "posix"}, {"inbox": "s3", "archive": "s3"}, {"inbox": "posix", "archive": "s3"}]
SECONDS_TO_RECOVER = 180


async def until_none(find_faults):
    deadline = time.monotonic() + SECONDS_TO_RECOVER
    while (faults := await find_faults()) and time.monotonic() < deadline:
        await asyncio.sleep(1)
    return faults


async def chaos(folder, seed, file_count, fault_count):
    storage, started = STORAGE[seed % len(STORAGE)], time.monotonic()
    async with rigged(folder, storage=storage | {"backup": storage["inbox"]}, replicas=2) as rig:
        traffic, done = Traffic(rig, random.Random(seed), file_count), Counter()
        async with asyncio.TaskGroup() as uploading:
            # Each fault is aimed at a burst of files that are on their way.
            for number in range(fault_count):
                await traffic.send_up_to((number + 1) * file_count // fault_count, uploading)
                done[await vandalise(rig, random.Random(f"{seed} {number}"), number)] += 1
        calm = time.monotonic()
        faults = await until_none(lambda: faults_in_answers(traffic))
        recovered = time.monotonic()
        faults = faults or await until_none(lambda: faults_in_archive(rig, traffic))

    good = sum(upload.plaintext is not None for upload in traffic.uploads)
    print(
        f"seed {seed}: {storage['inbox']} inbox, {storage['archive']} archive, {good} good and {file_count - good} bad"
    )
    print(f"{done.total()} faults: {', '.join(f'{count} {kind}' for kind, count in sorted(done.items()))}")
    print(
        f"{time.monotonic() - started:.0f} s in all; the last answer came {recovered - calm:.0f} s after the last fault"
    )
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("seed", "files", "faults"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="sda-chaos-"))
    if faults := asyncio.run(chaos(folder, options.seed, options.files, options.faults)):
        sys.exit("\n".join([*faults[:20], f"FAILED with {len(faults)} faults. The node's logs are in {folder}."]))
    shutil.rmtree(folder)
    print("passed: every good file completed, every bad one was answered, both copies are right,")
    print("and the datasets have their files, which are gone from the inbox")


if __name__ == "__main__":
    main()
