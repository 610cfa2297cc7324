"""Whether the servers, storages and keys that a daemon depends on are there."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import structlog
from prometheus_client import Gauge

from sda_common.concurrency import abandon
from sda_common.errors import Misconfigured, describe

DEPENDENCY_UP = Gauge("sda_dependency_up", "Whether a server or storage passed its last check.", ["dependency"])

log = structlog.get_logger()

_SECONDS_WHILE_UP = 2
_SECONDS_WHILE_DOWN = 0.25
_SECONDS_WHILE_OTHERS_ARE_DOWN = 10
_SECONDS_TO_ANSWER = 5


class Dependency:
    def __init__(self, name: str, probe: Callable[[], Awaitable[object]]) -> None:
        self.name = name
        self.trouble: str | None = "not checked yet"
        self.checked = asyncio.Event()
        self.listeners: list[Callable[[], None]] = []
        """They are called whenever the trouble changes."""
        self.alternatives: Sequence[Dependency] = ()
        """Other storages of its role. Work goes on while any of them is there."""
        self.may_start_away = False
        """Whether the daemon starts even if the settings lead nowhere."""
        self._probe = probe
        self._up = asyncio.Event()
        self._hurried = asyncio.Event()
        self._has_worked = False

    @property
    def stops_work(self) -> bool:
        return all(each.trouble for each in (self, *self.alternatives))

    async def wait_until_up(self) -> None:
        await self._up.wait()

    def check_now(self) -> None:
        """For when a task has met an outage."""
        self._hurried.set()

    async def check(self) -> None:
        self._report(await self._look())

    async def watch(self) -> None:
        while True:
            self._hurried.clear()
            await self.check()
            if self.trouble:
                await asyncio.sleep(_SECONDS_WHILE_DOWN)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_WHILE_UP):
                        await self._hurried.wait()

    async def _look(self) -> str | None:
        check = asyncio.ensure_future(self._probe())
        try:
            # A check that hangs is waited for, since each new one would tie up another thread or connection.
            if not (await asyncio.wait([check], timeout=_SECONDS_TO_ANSWER))[0]:
                self._report(f"no answer within {_SECONDS_TO_ANSWER} seconds")
            await check
        except Exception as error:
            if isinstance(error, Misconfigured) and not (self._has_worked or self.may_start_away):
                raise
            return describe(error)
        finally:
            abandon(check)
        return None

    def _report(self, trouble: str | None) -> None:
        if trouble is None:
            self._has_worked = True
            self._up.set()
        else:
            self._up.clear()
        if trouble != self.trouble and (trouble or self.checked.is_set()):
            if trouble:
                log.warning("waiting for a dependency", dependency=self.name, reason=trouble)
            else:
                log.info("a dependency is back", dependency=self.name)
        has_changed, self.trouble = trouble != self.trouble, trouble
        self.checked.set()
        for listener in self.listeners if has_changed else ():
            listener()
        DEPENDENCY_UP.labels(self.name).set(trouble is None)


class OptionalDependency(Dependency):
    """Somebody else's service, which is asked only now and then. No work waits for it."""

    def __init__(self, name: str, probe: Callable[[], Awaitable[object]], seconds: float) -> None:
        super().__init__(name, probe)
        self._seconds = seconds
        self.trouble = None
        self.may_start_away = True
        self.checked.set()

    @property
    def stops_work(self) -> bool:
        return False

    async def watch(self) -> None:
        while True:
            await self.check()
            await asyncio.sleep(min(self._seconds, _SECONDS_WHILE_OTHERS_ARE_DOWN) if self.trouble else self._seconds)
