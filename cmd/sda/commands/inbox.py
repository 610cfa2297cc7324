import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sda.commands.options import DryRun, InPath, Json, Limit, Offset, OfUser, Yes, page_size
from sda_common.states import InboxKind

if TYPE_CHECKING:
    from sda_common.reports.inbox_items import InboxFilter

app = typer.Typer(name="inbox", help="The inbox.")


Kinds = Annotated[
    list[InboxKind] | None, typer.Option("--kind", case_sensitive=False, help="Only this kind. Repeatable.")
]
OlderThan = Annotated[
    str | None,
    typer.Option(
        "--older-than", metavar="AGE", help="Only what has lain there unchanged this long, such as 30d or 12h."
    ),
]
_SECONDS_TO_WAIT = 30


@app.command("list")
def list_items(
    user: OfUser = None,
    path: InPath = None,
    kind: Kinds = None,
    older_than: OlderThan = None,
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List all that lies in the inbox, and why each thing is there."""
    from sda import output, session
    from sda.views import helpdesk_views
    from sda_common.database.connection import Database
    from sda_common.reports import inbox_items, workers

    wanted, limit = _filter(user, path, kind, older_than), page_size(limit, json)

    async def read(database: Database) -> list[inbox_items.InboxItem]:
        if not await workers.is_running(database, "inbox"):
            print("No sda-inbox is running, so this list may be out of date.", file=sys.stderr)
        return await inbox_items.list_items(database, wanted, limit, offset)

    output.report(session.with_database(read), json, helpdesk_views.print_items, page=(limit, offset))


@app.command()
def remove(
    user: OfUser = None,
    path: Annotated[str | None, typer.Option(help="Only those whose USER/PATH holds this very text.")] = None,
    kind: Kinds = None,
    older_than: OlderThan = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Remove uploads for good, and tell Central EGA. At a terminal it asks first. Exits with 1 if any has had to stay.

    It leaves alone the upload of a file that is on its way, or has an accession ID.
    """
    from sda import output, session
    from sda.views import helpdesk_views
    from sda_common.actions import inbox_removal
    from sda_common.reports.units import size

    wanted = _filter(user, path, kind, older_than)
    chosen = session.with_database(lambda database: inbox_removal.select(database, wanted))
    if (going := [item for item in chosen if not item.why_it_stays]) and sys.stdin.isatty() and not dry_run:
        output.confirm(
            f"Uploads to remove for good: {len(going):,} ({size(sum(item.size or 0 for item in going))}).", yes
        )
    results = session.with_database(
        lambda database: inbox_removal.remove(
            database, chosen, session.actor(), dry_run=dry_run, seconds=_SECONDS_TO_WAIT
        )
    )
    output.report(results, json, helpdesk_views.print_removals)
    raise typer.Exit(1 if not dry_run and any(not (each.removed or each.why_it_stays) for each in results) else 0)


def _filter(user: str | None, path: str | None, kind: list[InboxKind] | None, older_than: str | None) -> "InboxFilter":
    from datetime import UTC, datetime

    from sda_common.reports.inbox_items import InboxFilter
    from sda_common.sources import duration_in

    try:
        age = None if older_than is None else duration_in(f"{older_than}d" if older_than.isdigit() else older_than)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--older-than") from None
    return InboxFilter(user=user, path=path, kind=kind, before=None if age is None else datetime.now(UTC) - age)


@app.command()
def put(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Crypt4GH file is not encrypted again.")],
    user: Annotated[str, typer.Option(help="Whose inbox folder it goes to.")],
    path: Annotated[str | None, typer.Option(help="Its path there. By default its name, ending in .c4gh.")] = None,
    json: Json = False,
) -> None:
    """Encrypt a file for the node, and drop it in the inbox."""
    from pydantic import ValidationError

    from sda import output, session
    from sda.public_keys import PublicKeySettings
    from sda.uploader import local_upload
    from sda_common.central.messages import AboutUpload
    from sda_common.concurrency import in_thread
    from sda_common.crypt4gh.keys import read_public_key
    from sda_common.errors import SdaError, complaint

    filepath = path or f"{file.name.removesuffix('.c4gh')}.c4gh"

    async def drop(node: session.Session) -> None:
        try:
            AboutUpload(user=user, filepath=filepath)
            key = node.layout.path_of(user, filepath)
        except ValueError as error:
            raise SdaError(complaint(error) if isinstance(error, ValidationError) else str(error)) from None
        recipient = None if local_upload.is_encrypted(file) else read_public_key(PublicKeySettings.load().public_key)
        await in_thread(local_upload.upload, await local_upload.open_inbox(node), key, file, recipient)

    session.run(drop)
    output.report({"user": user, "filepath": filepath}, json, lambda _: output.say(f"{user}/{filepath}"))


@app.command()
def logins(
    user: OfUser = None,
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List uploaders' logins and wrong passwords of the last 90 days, newest first."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.reports.logins import list_logins

    limit = page_size(limit, json)
    found = session.with_database(lambda database: list_logins(database, user, limit, offset))
    output.report(found, json, pipeline_views.print_records, page=(limit, offset))
