"""The process in which one plug-in inspects one file. plug_ins.py starts it.

Standard input is a socket, with the file's path as a line of JSON and then the plaintext. The answer is JSON too.
"""

import io
import json
import os
import pkgutil
import signal
import sys
from itertools import islice
from typing import Any

from sda_common.findings import LONGEST_TEXT, MOST_FINDINGS

_PIECE_SIZE = 4 * 2**20


def _inspect(name: str, seconds: float) -> list[dict[str, Any]]:
    def allow(limit: float) -> None:
        """The alarm ends this process, so a plug-in that hangs does not outlive a verify that has been killed."""
        signal.setitimer(signal.ITIMER_REAL, limit)

    allow(seconds)
    stream = io.BufferedReader(io.FileIO(sys.stdin.fileno()))
    inspector = pkgutil.resolve_name(name)(json.loads(stream.readline()))
    buffer = memoryview(bytearray(_PIECE_SIZE))
    while True:
        allow(0)  # the archive may be slow
        size = stream.readinto(buffer)
        allow(seconds)
        if not size:
            break
        inspector.feed(buffer[:size].toreadonly())
    return [
        {"code": each.code[:LONGEST_TEXT], "text": each.text[:LONGEST_TEXT], "level": each.level}
        for each in islice(inspector.findings(), MOST_FINDINGS)
    ]


def main() -> None:
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.register_at_fork(after_in_child=answer.close)  # or verify would wait for the plug-in's children too
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a plug-in prints is no part of the answer
    try:
        answer.write(json.dumps({"findings": _inspect(sys.argv[1], float(sys.argv[2]))}))
    except BaseException as error:
        answer.write(json.dumps({"error": type(error).__name__}))  # its text may quote the content
    answer.close()
    os._exit(0)  # without waiting for threads that the plug-in has left


if __name__ == "__main__":
    main()
