"""`sda doctor`: checks each thing that a node needs, and names the fix for each fault."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text

from sda.doctor import broker, database, node
from sda.doctor.findings import Check, Finding, run_check
from sda.output import console, table
from sda.session import Session

_CHECKS: dict[str, Check] = {
    "settings": node.settings,
    "schema": database.schema,
    "database rights": database.rights,
    "queues": broker.queues_exist,
    "topology": broker.topology_is_whole,
    "broker rights": broker.rights,
    "link": broker.link,
    "keys": node.keys,
    **{name: partial(node.storage, name) for name in ("inbox", "archive", "backup", "catalog")},
    "workers": node.workers,
}
_COLOURS = {"ok": "green", "fault": "red", "skipped": "dim"}


async def examine(session: Session) -> list[Finding]:
    return [finding for name, check in _CHECKS.items() for finding in await run_check(name, check, session)]


def print_findings(findings: Sequence[Finding]) -> None:
    rows = ((each.check, Text(each.result, _COLOURS[each.result]), each.detail, each.fix) for each in findings)
    console.print(table(["Check", "Result", "Detail", "Fix"], rows))
