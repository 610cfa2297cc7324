from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json, Reference


def export(
    reference: Reference,
    recipient: Annotated[Path, typer.Option(metavar="KEY.pub", help="The public key to encrypt the header for.")],
    out: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The file to write.")],
    json: Json = False,
) -> None:
    """Write an archived file with its header encrypted for a recipient. Needs the node's private key."""
    from sda import exporting, output, session
    from sda.public_keys import read_public_key
    from sda_common.crypt4gh.keys import Keyring
    from sda_common.operations import lookup

    async def write(node: session.Session) -> lookup.FileView:
        database = await node.database()
        file = await lookup.find(database, node.layout, reference)
        await exporting.export(database, node.storage("archive"), Keyring.load(), file, read_public_key(recipient), out)
        return lookup.FileView.of(file)

    file = session.run(write)
    done = f"Wrote {out}. Its plaintext has the SHA-256 {file.decrypted_sha256}."
    output.report(dict(file) | {"output": out}, json, lambda _: output.say(done))
