import atexit
import gc
import sys

import typer

from sda.commands import (
    actions,
    audit,
    broker,
    catalog,
    central,
    datasets,
    db,
    dead_letters,
    demo,
    doctor,
    export,
    files,
    fixity,
    inbox,
    jobs,
    keys,
    node,
    sources,
    status,
    storage,
    stuck,
    tokens,
)
from sda_common.errors import SdaError, describe

app = typer.Typer(
    help="Run and inspect a Federated EGA node. Settings come from SDA_* variables.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can show local variables, and those hold keys
    rich_markup_mode=None,
)
for command in (demo.demo, status.status, stuck.stuck, doctor.doctor, audit.audit, export.export, actions.actions):
    app.command()(command)
app.command()(jobs.submit)
for group in (files, dead_letters, jobs, sources, datasets, fixity, keys, catalog):
    app.add_typer(group.app, no_args_is_help=True)
for group in (inbox, node, central, db, broker, storage, tokens):
    app.add_typer(group.app, no_args_is_help=True)


def main() -> None:
    atexit.register(gc.freeze)  # collecting every imported module on the way out takes a fifth of a command's time
    try:
        app(prog_name="sda")
    except (SdaError, OSError) as error:
        print(f"sda: {describe(error)}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
