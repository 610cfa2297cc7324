from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json, Reference


def export(
    reference: Reference,
    recipient: Annotated[Path, typer.Option(metavar="KEY.pub", help="The public key to encrypt the header for.")],
    out: Annotated[
        Path,
        typer.Option("--output", "-o", dir_okay=False, allow_dash=True, help="A new file, or - for standard output."),
    ],
    allow_cancelled: Annotated[bool, typer.Option("--allow-cancelled", help="Even if the file is cancelled.")] = False,
    allow_deprecated: Annotated[
        bool, typer.Option("--allow-deprecated", help="Even if it is in a deprecated dataset, and in no released one.")
    ] = False,
    json: Json = False,
) -> None:
    """Write an archived file with its header encrypted for a recipient. Needs the node's private key.

    It never overwrites a file, and is recorded with the recipient's key.
    """
    import sys
    from contextlib import redirect_stdout

    from sda import output, session
    from sda.archive import exports
    from sda_common import logs
    from sda_common.crypt4gh.keys import Keyring, read_public_key
    from sda_common.reports import lookup

    is_piped = str(out) == "-"
    if is_piped and sys.stdout.isatty():
        raise typer.BadParameter("standard output is a terminal: pipe it, or name a file", param_hint="--output")

    async def write(node: session.Session) -> lookup.FileView:
        database = await node.database()
        file = await lookup.find(database, node.layout, reference)
        await exports.require_not_withdrawn(
            database, file, cancelled_too=allow_cancelled, deprecated_too=allow_deprecated
        )
        job = exports.Export(node.storages, Keyring.load(), file, read_public_key(recipient), session.actor())
        await (job.to_stream(sys.stdout.buffer) if is_piped else job.to_file(out))
        return lookup.FileView.of(file)

    logs.configure("warning")  # so that a bad copy is reported on standard error, and not among the bytes
    file = session.run(write)
    done = f"Wrote {'the file' if is_piped else out}. Its plaintext has the SHA-256 {file.decrypted_sha256}."
    with redirect_stdout(sys.stderr if is_piped else sys.stdout):
        output.report(dict(file) | {"output": out}, json, lambda _: output.say(done))
