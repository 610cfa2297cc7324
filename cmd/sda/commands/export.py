import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sda.commands.options import Json

if TYPE_CHECKING:
    from sda.archive.dataset_export import Delivery
    from sda.archive.exports import Exporter


def export(
    reference: Annotated[
        str,
        typer.Argument(
            metavar="DATASET|REF", help="A dataset's ID. Or a file's UUID, accession ID, correlation ID or USER/PATH."
        ),
    ],
    recipient: Annotated[Path, typer.Option(metavar="KEY.pub", help="The public key to encrypt the headers for.")],
    out: Annotated[
        Path,
        typer.Option(
            "--output", "-o", allow_dash=True, help="A folder for a dataset. A new file, or - for standard output."
        ),
    ],
    allow_cancelled: Annotated[bool, typer.Option("--allow-cancelled", help="Even if the file is cancelled.")] = False,
    allow_deprecated: Annotated[
        bool, typer.Option("--allow-deprecated", help="Even if the dataset is deprecated, or the file is only in such.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a released dataset, or one file, with headers encrypted for a recipient. Needs the node's private key.

    It is recorded with the recipient's key. One file never overwrites another. A dataset needs an empty folder, or that
    of an earlier run, which then goes on. Exits with 1 if any of its files could not be written.
    """
    from contextlib import redirect_stdout, suppress

    from sda import output, session
    from sda.archive import dataset_export, exports
    from sda.views import archive_views
    from sda_common import logs
    from sda_common.crypt4gh.keys import Keyring, read_public_key
    from sda_common.reports import datasets, lookup

    is_piped = str(out) == "-"
    if is_piped and sys.stdout.isatty():
        raise typer.BadParameter("standard output is a terminal: pipe it, or name a file", param_hint="--output")

    async def write(node: session.Session) -> lookup.FileView | dataset_export.Delivery:
        database, dataset = await node.database(), None
        exporter = exports.Exporter(node.storages, Keyring.load(), read_public_key(recipient), session.actor())
        with suppress(lookup.NotFound):
            dataset = await datasets.get(database, reference)
        if dataset:
            dataset_export.require_released(dataset, deprecated_too=allow_deprecated)
            return await _write_dataset(exporter, dataset.id, out)
        try:
            file = await lookup.find(database, node.layout, reference)
        except lookup.NotFound as error:
            raise lookup.NotFound(f"{error} No dataset has that ID either.") from None
        await exports.require_not_withdrawn(
            database, file, cancelled_too=allow_cancelled, deprecated_too=allow_deprecated
        )
        await (exporter.to_stream(file, sys.stdout.buffer) if is_piped else exporter.to_file(file, out))
        return lookup.FileView.of(file)

    logs.configure("warning")  # so that a bad copy is reported on standard error, and not among the bytes
    result = session.run(write)
    if isinstance(result, dataset_export.Delivery):
        output.report(result, json, archive_views.print_delivery)
        raise typer.Exit(1 if result.failed or result.strays else 0)
    checksum = f"SHA-256 {result.decrypted_sha256}" if result.decrypted_sha256 else f"MD5 {result.decrypted_md5}"
    done = f"Wrote {'the file' if is_piped else out}. Its plaintext has the {checksum}."
    with redirect_stdout(sys.stderr if is_piped else sys.stdout):
        output.report(dict(result) | {"output": out}, json, lambda _: output.say(done))


async def _write_dataset(exporter: "Exporter", dataset_id: str, folder: Path) -> "Delivery":
    from sda import output
    from sda.archive.dataset_export import DatasetExport

    if str(folder) == "-":
        raise typer.BadParameter("a dataset needs a folder", param_hint="--output")
    with output.long_progress("Exporting") as show:
        return await DatasetExport(exporter, dataset_id, folder, show).run()
