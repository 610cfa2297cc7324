from typing import Annotated, Literal

import typer

from sda.commands.options import DatasetId, Json

app = typer.Typer(name="central", help="Send messages to Central EGA again, or on a local node send what it would.")


@app.command()
def resend(
    since: Annotated[str, typer.Option(metavar="TIME", help="As 2027-01-31 or 2027-01-31T12:00. By default in UTC.")],
    json: Json = False,
) -> None:
    """Send the node's messages to Central EGA again, from a time on. Those that are no longer true are left out.

    This ends the alert that the broker has lost its data, if the time is no later than the alert's.
    """
    from datetime import UTC, datetime

    from sda import output, session
    from sda_common.actions import broker_loss

    try:
        time = datetime.fromisoformat(since.strip().upper().removesuffix("UTC").strip())
    except ValueError:
        raise typer.BadParameter("must be a time such as 2027-01-31T12:00", param_hint="--since") from None
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    counts = session.with_database(lambda database: broker_loss.resend(database, time, session.actor()))
    listed = ", ".join(f"{count:,} {key}" for key, count in counts.items()) or "none"
    output.report(counts, json, lambda _: output.say(f"Messages that the daemons now send again: {listed}."))


@app.command()
def submit(
    references: Annotated[list[str] | None, typer.Argument(metavar="[REF]...", help="Files.")] = None,
    user: Annotated[str | None, typer.Option(help="Submit all of this user's files that wait for it.")] = None,
    json: Json = False,
) -> None:
    """On a local node, submit uploaded files, as their uploader would at Central EGA."""
    from sda import output, session
    from sda.local import central
    from sda_common import standalone
    from sda_common.actions import selection
    from sda_common.central.messages import Ingest
    from sda_common.reports import lookup
    from sda_common.states import State

    if bool(references) == bool(user):
        raise typer.BadParameter("give either files or --user")

    async def send(node: session.Session) -> list[Ingest]:
        await standalone.require_central(database := await node.database())
        if references:
            files = await selection.named(database, node.layout, references)
        else:
            files = await selection.matching(database, lookup.Filter(state=State.UPLOADED, user=user))
        orders = [
            Ingest(user=file.username, filepath=file.filepath, encrypted_checksums=file.encrypted) for file in files
        ]
        await central.send(*orders)
        return orders

    output.report(session.run(send), json, lambda orders: output.say(f"Files submitted: {len(orders):,}."))


@app.command("map")
def map_files(
    dataset: DatasetId,
    references: Annotated[list[str], typer.Argument(metavar="REF...", help="The dataset's whole list of files.")],
    json: Json = False,
) -> None:
    """On a local node, map files to a dataset. An accession ID may be one that no file has yet."""
    _send("mapping", dataset, references, json)


@app.command()
def release(dataset: DatasetId, json: Json = False) -> None:
    """On a local node, release a dataset."""
    _send("release", dataset, None, json)


@app.command()
def deprecate(dataset: DatasetId, json: Json = False) -> None:
    """On a local node, deprecate a dataset."""
    _send("deprecate", dataset, None, json)


def _send(
    kind: Literal["mapping", "release", "deprecate"], dataset: str, references: list[str] | None, json: bool
) -> None:
    from pydantic import ValidationError

    from sda import output, session
    from sda.local import central
    from sda_common import standalone
    from sda_common.central.messages import CentralDatasetOrder, DatasetOrder
    from sda_common.errors import SdaError, complaint
    from sda_common.reports import lookup

    async def accession_id(node: session.Session, reference: str) -> str:
        if reference.upper().startswith("EGAF") and reference.isalnum():
            return reference.upper()
        file = await lookup.find(await node.database(), node.layout, reference)
        if not file.accession_id:
            raise SdaError(f"{reference} is {file.state}, and has no accession ID.")
        return file.accession_id

    async def send(node: session.Session) -> DatasetOrder:
        await standalone.require_central(await node.database())
        listed = references and [await accession_id(node, reference) for reference in references]
        try:
            order = CentralDatasetOrder(type=kind, dataset_id=dataset.upper(), accession_ids=listed)
        except ValidationError as error:
            raise SdaError(complaint(error)) from None
        await central.send(order)
        return order

    output.report(session.run(send), json, lambda order: output.say(f"Sent the {kind} for {order.dataset_id}."))
