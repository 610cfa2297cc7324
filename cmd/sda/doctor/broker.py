from typing import Any

from sda.doctor.findings import Flaw, Skipped
from sda.provisioning import topology
from sda.provisioning.logins import LoginSettings
from sda.session import Session
from sda_common import pipeline
from sda_common.broker.connection import BrokerSettings
from sda_common.broker.management import Management
from sda_common.errors import Outage
from sda_common.reports.alerts import APPLY, BROKER_FIXES


async def queues_exist(session: Session) -> list[Flaw]:
    seen = await session.survey()
    return (
        [Flaw(seen.broker_error, BROKER_FIXES[seen.broker_error_code])]
        if seen.broker_error and seen.broker_error_code
        else []
    )


async def topology_is_whole(session: Session) -> list[Flaw]:
    wanted, flaws = topology.shipped(), []
    arguments = {queue["name"]: queue["arguments"] for queue in await _ask(session, "queues/{vhost}")}
    for queue in wanted["queues"]:
        if (name := queue["name"]) not in arguments:
            flaws.append(Flaw(f"The queue {name} is missing.", APPLY))
        elif not queue["arguments"].items() <= arguments[name].items():
            fix = f"Let it run empty and delete it. {APPLY}"
            flaws.append(Flaw(f"The queue {name} has other arguments than {queue['arguments']}.", fix))

    def route(binding: dict[str, Any]) -> str:
        return f"{binding['routing_key']} from {binding['source']} to {binding['destination']}"

    missing = set(map(route, wanted["bindings"])) - set(map(route, await _ask(session, "bindings/{vhost}")))
    return flaws + [Flaw(f"Nothing routes {each}.", APPLY) for each in sorted(missing)]


async def rights(session: Session) -> list[Flaw]:
    if "administrator" not in (await _ask(session, "whoami"))["tags"]:
        raise Skipped("only an administrator of the broker may look at its users' permissions")
    logins, flaws = LoginSettings.load(environment=session.environment), []
    given = {
        kind: {each["user"]: each for each in await _ask(session, f"vhosts/{{vhost}}/{kind.replace('_', '-')}")}
        for kind in ("permissions", "topic_permissions")
    }
    for daemon in pipeline.DAEMONS:
        if (user := logins.broker_user(daemon)) not in given["permissions"]:
            continue
        for kind, by_user in given.items():  # a user without topic permissions may publish anything
            [wanted] = topology.permissions(daemon, user)[kind]
            if wanted != by_user.get(user, {}) | {"vhost": wanted["vhost"]}:
                flaws.append(Flaw(f"The {kind.replace('_', ' ')} of {user} are not the shipped ones.", APPLY))
    return flaws


async def _ask(session: Session, path: str) -> Any:
    settings = BrokerSettings.load(environment=session.environment)
    try:
        return await Management(settings).request(path)
    except Outage as outage:
        if not settings.management_url:
            raise Skipped(str(outage)) from outage
        if (await session.survey()).broker_error_code in ("misconfigured", "away"):
            raise Skipped("the broker cannot be used") from outage
        raise
