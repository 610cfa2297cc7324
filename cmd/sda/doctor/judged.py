"""The checks that show the node's own judgement, which `sda status`, the dashboard and the alert rules show too."""

from sda.doctor.findings import Check, DoesNotApply, Flaw, Skipped, database_or_skip
from sda.session import Session
from sda_common.reports.alerts import JudgedStatus, Name

NAMES = {
    "link": [Name.LINK_DOWN],
    "broker's data": [Name.BROKER_LOST_DATA],
    "room": [Name.NO_ROOM],
    "database age": [Name.DATABASE_OLDER],
    "workers": [Name.DAEMON_GONE, Name.QUEUE_UNCONSUMED, Name.DEPENDENCY_DOWN],
    "notifications": [Name.NOTIFICATIONS_FAILING],
    "sources": [Name.SOURCE_FAILING],
    "copies": [Name.FILE_UNREADABLE, Name.COPY_DAMAGED, Name.FIXITY_OVERDUE, Name.CATALOG_OVERDUE],
    "files": [Name.FILES_STUCK, Name.INBOX_UNREADABLE, Name.BACKLOG, Name.OUTBOX_LAGGING, Name.DEAD_LETTERS],
}
"""The alerts that each check shows."""
_OF_THE_LINK = ("link", "broker's data")


def check_of(name: str) -> Check:
    async def check(session: Session) -> list[Flaw]:
        await database_or_skip(session)
        status = await session.examination
        if name in _OF_THE_LINK and status.standalone:
            raise DoesNotApply
        if name == "link":
            _require_link_in_sight(status)
        flaws = [
            Flaw(alert.detail, alert.fix, "fault" if alert.level == "fault" else "note")
            for alert in status.alerts
            # The check of the queues tells of a broker that this command cannot use.
            if alert.name in NAMES[name] and not (alert.subject == "broker" and status.broker_error)
        ]
        return flaws + (_daemons_left_out(status) if name == "workers" else [])

    return check


def _require_link_in_sight(status: JudgedStatus) -> None:
    if status.broker_error:
        raise Skipped("the broker cannot be used")
    if status.link.inbound is None and status.link.outbound:
        raise Skipped("the shovel runs, but federation cannot be seen without the management API")


def _daemons_left_out(status: JudgedStatus) -> list[Flaw]:
    return [
        Flaw(
            f"No sda-{each.daemon} has run of late, so {each.consequence}.",
            f"Start sda-{each.daemon}, if you want it.",
            "note",
        )
        for each in status.absent
        if not each.is_missed
    ]
