from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from pydantic import BaseModel

from sda.session import Session
from sda_common.errors import Outage, SettingError, describe


class Flaw(NamedTuple):
    detail: str
    fix: str


class Skipped(Exception):
    """The check cannot be made with these settings."""


Check = Callable[[Session], Awaitable[list[Flaw]]]


class Finding(BaseModel):
    check: str
    result: Literal["ok", "fault", "skipped"]
    detail: str | None = None
    fix: str | None = None


async def run_check(name: str, check: Check, session: Session) -> list[Finding]:
    try:
        flaws = await check(session)
    except Skipped as why:
        return [Finding(check=name, result="skipped", detail=str(why))]
    except SettingError as error:
        flaws = [Flaw(describe(error), "Do as the detail says, or correct the setting that it names.")]
    except Outage as outage:
        flaws = [
            Flaw(describe(outage), "Start the server or mount the volume, or correct its address in the settings.")
        ]
    faults = [Finding(check=name, result="fault", detail=detail, fix=fix) for detail, fix in flaws]
    return faults or [Finding(check=name, result="ok")]
