from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json, Limit, Offset, page_size

app = typer.Typer(name="inbox", help="The inbox.")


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
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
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
