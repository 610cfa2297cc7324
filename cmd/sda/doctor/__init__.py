"""`sda doctor`: checks each thing that a node needs, and names the fix for each fault."""

import asyncio
from collections.abc import Sequence
from functools import partial

from sda.doctor import broker, database, judged, node, preservation
from sda.doctor.findings import Check, Finding, run_check
from sda.output import say
from sda.session import Session
from sda_common.storage.names import ROLES, in_order, names_in, prefix_of

_POSTGRES = "Start PostgreSQL, or correct SDA_DATABASE_URL."
_RABBITMQ = "Start RabbitMQ with its management plugin, or correct the SDA_BROKER_* settings."
_STORAGE = "Mount the volume or start the S3 server, or correct the {}* settings."

# Each check, with the fix if what it looks at is away.
_CHECKS: dict[str, tuple[Check, str]] = {
    "settings": (node.settings, ""),
    "schema": (database.schema, _POSTGRES),
    "database rights": (database.rights, _POSTGRES),
    "queues": (broker.queues_exist, _RABBITMQ),
    "topology": (broker.topology_is_whole, _RABBITMQ),
    "broker rights": (broker.rights, _RABBITMQ),
    "keys": (node.keys, _POSTGRES),
}
_LATER_CHECKS: dict[str, tuple[Check, str]] = {
    "mapped uploads": (preservation.mapped_uploads, _POSTGRES),
    **{name: (judged.check_of(name), _POSTGRES) for name in judged.NAMES},
}
_COLOURS = {"ok": "green", "note": "yellow", "fault": "red", "skipped": "dim"}


async def examine(session: Session) -> list[Finding]:
    """All at once, so that a server that hangs is waited for only once."""
    names = sorted({*ROLES, *names_in(session.environment)}, key=in_order)
    storages: dict[str, tuple[Check, str]] = {
        name: (partial(preservation.storage, name), _STORAGE.format(prefix_of(name))) for name in names
    }
    checks = _CHECKS | storages | _LATER_CHECKS
    results = await asyncio.gather(*(run_check(name, *check, session) for name, check in checks.items()))
    return [finding for findings in results for finding in findings]


def print_findings(findings: Sequence[Finding]) -> None:
    width = max(len(each.check) for each in findings)
    for each in findings:
        say(f"{each.check:{width}}  {each.result}" + (f": {each.detail}" if each.detail else ""), _COLOURS[each.result])
        if each.fix:
            say(f"{'':{width}}  Fix: {each.fix}", "cyan")
