"""The commands that act on a choice of files."""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from sda.commands.options import DryRun, InPath, InState, Json, OfUser, WithError
from sda_common.reports.causes import Cause
from sda_common.states import State

if TYPE_CHECKING:
    from sda.session import Session
    from sda_common.actions.file_actions import ActionResult
    from sda_common.files.records import File

References = Annotated[
    list[str] | None, typer.Argument(metavar="[REF]...", help="Files. Or - to read a list, as for --list.")
]
Listed = Annotated[
    typer.FileBinaryRead | None,
    typer.Option("--list", help="One REF on each line, a table, or the JSON of `sda files list` or `sda stuck`."),
]
ForCause = Annotated[
    str | None,
    typer.Option(
        "--cause", autocompletion=lambda: [each.code for each in Cause], help="The files that are stuck for this cause."
    ),
]


@dataclass
class Choice:
    """Files as a command line gives them: by name, in a list, by a filter, or by a cause."""

    references: list[str] | None
    listed: typer.FileBinaryRead | None
    state: State | None
    user: str | None
    path: str | None
    error: str | None = None
    cause: str | None = None

    def __post_init__(self) -> None:
        given = {"state": self.state, "user": self.user, "path": self.path, "error_code": self.error}
        self.filter = {name: value for name, value in given.items() if value is not None}
        ways = [way for way in (self.references, self.listed, self.filter, self.cause) if way]
        if len(ways) > 1:
            raise typer.BadParameter("give either files, a list, a filter or a cause, not several of those")
        self.data = self.listed.read() if self.listed else None
        if self.references == ["-"] or not (ways or sys.stdin.isatty()):
            self.references, self.data = None, sys.stdin.buffer.read()
        if not (self.references or self.filter or self.cause or (self.data or b"").strip()):
            raise typer.BadParameter("name files, give a filter, or pipe in the output of `sda files list --json`")

    @property
    def by_name(self) -> bool:
        return bool(self.references)

    async def files(self, node: "Session", *, literally: bool = False) -> "list[File]":
        from sda import reference_lists
        from sda_common.actions import selection
        from sda_common.reports.lookup import Filter

        database = await node.database()
        if self.cause:
            return await selection.stuck_for(database, await node.survey(), node.patience, self.cause)
        if self.filter:
            return await selection.matching(database, Filter.model_validate(self.filter), literally=literally)
        references = self.references or reference_lists.references_in(self.data or b"")
        return await selection.named(database, node.layout, references)

    def run(self, act: "Callable[[Session], Awaitable[list[ActionResult]]]", json: bool, hint: str = "") -> None:
        from sda import output, session
        from sda.views import pipeline_views

        outcomes = session.run(act)
        output.report(outcomes, json, pipeline_views.print_outcomes)
        if not json and "user" in self.filter and not outcomes:
            output.say("If that is only a part of a user's name, give the whole, which `sda users list` shows.", "dim")
        if not json and hint:
            output.say(hint, "dim")
        raise typer.Exit(1 if any(outcome.refused for outcome in outcomes) else 0)


def retry(
    references: References = None,
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    error: WithError = None,
    cause: ForCause = None,
    listed: Listed = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Resume failed files, look at rejected ones again, and prompt the next step of those that wait.

    Exits with 1 if it is refused for any file.
    """
    from sda import session
    from sda_common.actions import file_actions

    choice = Choice(references, listed, state, user, path, error, cause)

    async def act(node: session.Session) -> list[file_actions.ActionResult]:
        database, files = await node.database(), await choice.files(node)
        return await file_actions.retry(database, files, session.actor(), dry_run=dry_run, by_name=choice.by_name)

    choice.run(act, json)


def cancel(
    references: References = None,
    state: InState = None,
    user: Annotated[str | None, typer.Option(help="Only this user's. Give the whole name, in its letter case.")] = None,
    path: Annotated[str | None, typer.Option(help="Only those whose USER/PATH holds this very text.")] = None,
    error: WithError = None,
    cause: ForCause = None,
    listed: Listed = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Cancel files. Central EGA is not told. Exits with 1 if it is refused for any file.

    A ready file is cancelled only by its name or with --state ready, never from a list. It keeps its body, and a later
    mapping brings it back. The bodies of other files are removed.
    """
    from sda import session
    from sda_common.actions import file_actions

    choice = Choice(references, listed, state, user, path, error, cause)

    async def act(node: session.Session) -> list[file_actions.ActionResult]:
        database, files = await node.database(), await choice.files(node, literally=True)
        spare_ready = not (choice.by_name or choice.filter)
        return await file_actions.cancel(database, files, session.actor(), dry_run=dry_run, spare_ready=spare_ready)

    hints = ["Ready files are left out. They take --state ready."] if choice.filter and not state else []
    hints += ["So are files whose user or path has another letter case."] if hints and (user or path) else []
    choice.run(act, json, " ".join(hints))


def ingest(
    references: References = None,
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    listed: Listed = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """On a standalone node, have uploads archived and verified. Exits with 1 if it is refused for any file.

    An upload whose status is refused or cancelled is taken only by its name.
    """
    from sda import session
    from sda_common.actions import file_orders

    choice = Choice(references, listed, state, user, path)

    async def act(node: session.Session) -> "list[ActionResult]":
        orders = await node.orders()
        return await file_orders.ingest(orders, await choice.files(node), dry_run=dry_run, by_name=choice.by_name)

    choice.run(act, json)


def accession(
    reference: Annotated[str | None, typer.Argument(metavar="[REF]", help="A file. Or - to read a list.")] = None,
    accession_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Without it, one is made up.")] = None,
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    listed: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(
            "--list", help="A REF and its ID on each line, or a table with the columns file and accession_id."
        ),
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """On a standalone node, give verified files their accession IDs. Exits with 1 if it is refused for any file.

    It first waits for any of them that are still being archived or verified. For the files of a filter, or of JSON
    from `sda files list`, the node makes the IDs up.
    """
    from sda import reference_lists, session
    from sda_common.actions import file_orders, selection

    if accession_id is not None and reference == "-":
        raise typer.BadParameter("a list has its own IDs", param_hint="ID")
    choice = Choice([reference] if reference else None, listed, state, user, path)
    pairs = [(reference, accession_id)] if reference and accession_id is not None else []
    if choice.data and not reference_lists.is_json(choice.data):
        pairs = reference_lists.accessions_in(choice.data)

    async def act(node: session.Session) -> "list[ActionResult]":
        orders = await node.orders()
        files, ids = await selection.named_with_ids(orders.database, node.layout, pairs)
        if accession_id is not None and files:
            await selection.require_not_a_reference(orders.database, node.layout, accession_id, files[0])
        files = files if pairs else await choice.files(node)
        if not dry_run:
            await file_orders.until_verified(orders, files, ids, _tell_of_waiting)
        return await file_orders.accession(orders, files, ids, dry_run=dry_run, by_name=bool(pairs) or choice.by_name)

    choice.run(act, json)


def _tell_of_waiting(count: int) -> None:
    print(f"Files that have yet to be verified: {count:,}. Waiting for them. Ctrl-C stops this.", file=sys.stderr)
