from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from pydantic import BaseModel

from sda.session import Session
from sda_common.database.connection import Database
from sda_common.errors import Outage, SdaError, SettingError, describe


class Flaw(NamedTuple):
    detail: str
    fix: str
    result: Literal["fault", "note"] = "fault"
    """A note is of something that may be meant."""


class Skipped(Exception):
    """The check cannot be made with these settings."""


class DoesNotApply(Exception):
    """This kind of node has no such thing, so the check is not shown."""


Check = Callable[[Session], Awaitable[list[Flaw]]]


class Finding(BaseModel):
    check: str
    result: Literal["ok", "note", "fault", "skipped"]
    detail: str | None = None
    fix: str | None = None


async def run_check(name: str, check: Check, if_away: str, session: Session) -> list[Finding]:
    try:
        flaws = await check(session)
    except DoesNotApply:
        return []
    except Skipped as why:
        return [Finding(check=name, result="skipped", detail=str(why))]
    except SettingError as error:
        flaws = [Flaw(describe(error), "Do as the detail says, or correct the setting that it names.")]
    except Outage as outage:
        flaws = [Flaw(describe(outage), if_away)]
    return [Finding(check=name, **flaw._asdict()) for flaw in flaws] or [Finding(check=name, result="ok")]


async def database_or_skip(session: Session) -> Database:
    try:
        return await session.database()
    except SdaError as error:
        raise Skipped("the database cannot be used") from error
