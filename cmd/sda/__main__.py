import atexit
import gc
import os
import sys
from typing import Annotated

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
    imports,
    inbox,
    jobs,
    keys,
    node,
    report,
    secrets,
    sources,
    status,
    storage,
    stuck,
    tokens,
    upload,
    users,
)
from sda_common.errors import SdaError, describe

_KILLED_BY_SIGPIPE = 128 + 13

app = typer.Typer(
    help="Upload to a Federated EGA node, or run and inspect one. Settings come from SDA_* variables.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can show local variables, and those hold keys
    rich_markup_mode=None,
)
for for_uploaders in (upload.login, upload.upload, upload.s3_config, upload.logout):
    app.command()(for_uploaders)
for command in (demo.demo, status.status, stuck.stuck, doctor.doctor, audit.audit, export.export, actions.actions):
    app.command()(command)
app.command()(report.report)
app.command()(jobs.submit)
app.command("import")(imports.import_)
groups = [group.app for group in (files, dead_letters, jobs, sources, datasets, fixity, keys, catalog)]
groups += [group.app for group in (inbox, users, node, central, db, broker, storage, secrets, tokens)]
for group in groups:
    app.add_typer(group, no_args_is_help=True)
for each in (each for group in (app, *groups) for each in group.registered_commands):
    each.short_help = (each.callback.__doc__ or "").partition("\n")[0]  # which is wrapped, where the default is cut off


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("fega-sda"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    atexit.register(gc.freeze)  # collecting every imported module on the way out takes a fifth of a command's time
    try:
        try:
            app(prog_name="sda")
        finally:
            sys.stdout.flush()
    except (SdaError, OSError, SystemExit) as error:
        # click and rich answer a closed pipe with the status 1, which here means that a command has found something.
        if isinstance(error.__context__ if isinstance(error, SystemExit) else error, BrokenPipeError):
            os._exit(_KILLED_BY_SIGPIPE)
        if isinstance(error, SystemExit):
            raise
        print(f"sda: {describe(error)}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
