"""The verify daemon, except that a body of one size kills it, and a body of another raises each time."""

import os
import signal
import time

from verify import __main__ as daemon
from verify.proof import Prover

KILLS, RAISES, LINGERS = 6666, 5555, 4444
prove = Prover._prove


def sabotaged(self, task, *rest):
    size = task.file.body_size - 28
    if size == KILLS:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    if size == RAISES:
        raise ArithmeticError("a bug that one file sets off")
    if size == LINGERS:
        time.sleep(1)
    return prove(self, task, *rest)


if __name__ == "__main__":
    Prover._prove = sabotaged
    daemon.main()
