from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json, StorageKind


def demo(
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="Plain files. Without any, a made-up sample is used."),
    ] = None,
    storage: Annotated[StorageKind, typer.Option(help="For inbox and archive.")] = StorageKind.POSIX,
    json: Json = False,
) -> None:
    """Start a throwaway node, take files to ready, prove that they come out again, and stop."""
    from sda import output, session
    from sda.local.demo import show_a_node

    output.console.stderr = json
    ready = session.run(lambda _: show_a_node(files or [], storage))
    if json:
        output.print_json(ready)
