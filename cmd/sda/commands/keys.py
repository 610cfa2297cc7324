from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json

app = typer.Typer(name="keys", help="The node's keys.")


@app.command("list")
def list_keys(json: Json = False) -> None:
    """List each public key with the files whose headers it opens, and the uploads that wait for it.

    Needs no private key.
    """
    import os

    from sda import output, session
    from sda.archive import key_rotation
    from sda.views import pipeline_views
    from sda_common.crypt4gh.keys import Keyring

    keyring = Keyring.load() if os.environ.get("SDA_PRIVATE_KEYS") else Keyring([])
    output.report(
        session.with_database(lambda database: key_rotation.list_keys(database, keyring)),
        json,
        pipeline_views.print_records,
    )


@app.command()
def rotate(
    to: Annotated[Path, typer.Option(metavar="NEW.pub", help="The new public key.")], json: Json = False
) -> None:
    """Encrypt every header for a new key, while the node runs. If it is interrupted, run it again.

    SDA_PRIVATE_KEYS must have the old keys and the new, here and in ingest and verify. Exits with 1 if any header could
    not be opened.
    """
    from sda import output, session
    from sda.archive import key_rotation
    from sda.views import archive_views
    from sda_common.crypt4gh.keys import Keyring, id_of, read_public_key
    from sda_common.database.connection import Database

    async def run(database: Database) -> key_rotation.Rotation:
        rotator = key_rotation.Rotator(database, Keyring.load(), id_of(read_public_key(to)))
        total = await rotator.begin(session.actor())
        with output.progress("Rotating") as show:
            return await rotator.run(lambda done: show(done, total))

    result = session.with_database(run)
    output.report(result, json, archive_views.print_rotation)
    raise typer.Exit(1 if result.unopened else 0)


@app.command()
def retire(
    key: Annotated[str, typer.Argument(metavar="KEY", help="As `sda keys list` shows it, or a public key's file.")],
    force: Annotated[bool, typer.Option("--force", help="Even if headers or uploads need it.")] = False,
    json: Json = False,
) -> None:
    """Declare that a key is no longer needed. Until then, an ingest or verify that lacks it is not ready."""
    import os

    from sda import output, session
    from sda.archive import key_rotation
    from sda_common.crypt4gh.keys import id_of, read_public_key

    key_id = id_of(read_public_key(Path(key))) if os.path.isfile(key) else key.strip()
    session.with_database(lambda database: key_rotation.retire(database, key_id, session.actor(), force=force))
    done = f"Retired {key_id}. It can now be taken out of SDA_PRIVATE_KEYS."
    output.report({"key": key_id, "retired": True}, json, lambda _: output.say(done))
