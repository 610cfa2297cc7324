from typing import Annotated, Literal

import typer

from sda.commands.options import DatasetId, Json

app = typer.Typer(name="central", help="Send what Central EGA would, on a local node.")


@app.command("map")
def map_files(
    dataset: DatasetId,
    references: Annotated[list[str], typer.Argument(metavar="REF...", help="The dataset's whole list of files.")],
    json: Json = False,
) -> None:
    """Map files to a dataset. An accession ID may be one that no file has yet."""
    _send("mapping", dataset, references, json)


@app.command()
def release(dataset: DatasetId, json: Json = False) -> None:
    """Release a dataset."""
    _send("release", dataset, None, json)


@app.command()
def deprecate(dataset: DatasetId, json: Json = False) -> None:
    """Deprecate a dataset."""
    _send("deprecate", dataset, None, json)


def _send(
    kind: Literal["mapping", "release", "deprecate"], dataset: str, references: list[str] | None, json: bool
) -> None:
    from pydantic import ValidationError

    from sda import output, session
    from sda.local import central
    from sda_common.errors import SdaError, complaint
    from sda_common.messaging.messages import DatasetOrder
    from sda_common.operations import lookup

    async def accession_id(node: session.Session, reference: str) -> str:
        if reference.upper().startswith("EGAF") and reference.isalnum():
            return reference.upper()
        file = await lookup.find(await node.database(), node.layout, reference)
        if not file.accession_id:
            raise SdaError(f"{reference} is {file.state}, and has no accession ID.")
        return file.accession_id

    async def send(node: session.Session) -> DatasetOrder:
        listed = references and [await accession_id(node, reference) for reference in references]
        try:
            order = DatasetOrder(type=kind, dataset_id=dataset.upper(), accession_ids=listed)
        except ValidationError as error:
            raise SdaError(complaint(error)) from None
        await central.send(order)
        return order

    output.report(session.run(send), json, lambda order: output.say(f"Sent the {kind} for {order.dataset_id}."))
