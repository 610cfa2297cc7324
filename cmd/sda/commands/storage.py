import os
from enum import StrEnum
from typing import Annotated

import typer

from sda.commands.options import Json, Yes

app = typer.Typer(name="storage", help="The node's volumes and buckets.")


class Name(StrEnum):
    INBOX = "inbox"
    ARCHIVE = "archive"
    BACKUP = "backup"
    CATALOG = "catalog"


@app.command()
def prepare(json: Json = False) -> None:
    """Give each new storage its identity, and check that every other one is the node's own. Safe to run again.

    A storage that lacks its identity or has another's is refused, and is left untouched.
    """
    from sda import output, session
    from sda.provisioning import storage
    from sda_common.settings import refuse_unknown_settings

    refuse_unknown_settings()
    marked = session.with_database(lambda database: storage.prepare(database, os.environ))
    done = f"Marked the {' and the '.join(marked)}." if marked else "Every storage is ready."
    output.report({"marked": marked}, json, lambda _: output.say(done))


@app.command()
def replace(
    name: Annotated[Name, typer.Argument(metavar="STORAGE", help="The storage that is lost.")],
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Give up a storage that is lost, and use what is now at its location instead.

    The copies that the new one lacks are recorded as missing, and the janitor makes them again from the other copies.
    """
    from sda import output, session
    from sda.provisioning import storage
    from sda_common.storage.settings import StorageSettings

    location = StorageSettings.of(name, os.environ).location
    output.confirm(f"Give up the old {name} for good, and use {location} in its place?", yes)
    lacking = session.with_database(lambda database: storage.replace(database, os.environ, name, session.actor()))
    done = f"{location} is now the {name}. It lacks {lacking:,} of the files that the database knows there."
    output.report({"name": name, "location": location, "lacking": lacking}, json, lambda _: output.say(done))
