from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Central, StorageKind

app = typer.Typer(name="node", help="A whole node on this machine.")


@app.command()
def up(
    folder: Annotated[Path, typer.Option("--dir", file_okay=False, help="Where the node keeps everything.")],
    storage: Annotated[StorageKind | None, typer.Option(help="For inbox and archive. A new node has posix.")] = None,
    inbox: Annotated[StorageKind | None, typer.Option(help="For the inbox, if it is to differ.")] = None,
    backup: Annotated[bool, typer.Option("--backup", help="Keep a second copy in DIR/backup, from now on.")] = False,
    central: Annotated[
        Central | None,
        typer.Option(
            help="The stand-in, which a new node has, submits every upload. With waiting, only those that "
            "`sda central submit` names. With none, you play Central EGA at SDA_CENTRAL_URL. A standalone node has no "
            "Central EGA, and stays that way."
        ),
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="DAEMON", help="Leave a daemon out. Repeatable.")] = None,
    replicas: Annotated[int, typer.Option(min=1, max=4, help="Processes of each daemon.")] = 1,
    tls: Annotated[bool, typer.Option("--tls", help="Use TLS, with client certificates.")] = False,
) -> None:
    """Run a node in the foreground, until SIGINT or SIGTERM. It keeps its data from one run to the next."""
    import asyncio
    import shlex
    import sys
    from contextlib import suppress

    from sda import session
    from sda.local import node
    from sda_common.pipeline import DAEMONS

    if unknown := set(without or ()) - set(DAEMONS):
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(DAEMONS)}", param_hint="--without")
    kinds = {name: str(kind) for name, kind in {"inbox": inbox or storage, "archive": storage}.items() if kind}
    kinds |= {"backup": "posix"} if backup else {}
    options = node.Options(kinds, central, without or (), replicas, tls)

    async def serve(_: session.Session) -> None:
        async with node.running(folder, options) as local:
            print(f"ready: the node is running in {local.path}. Stop it with Ctrl-C. In another shell:")
            print(f"  set -a; . {shlex.quote(str(local.path / 'env'))}; set +a")
            print("  sda inbox put FILE --user NAME")
            if local.is_standalone:
                print("  sda files ingest --state uploaded")
            print("  sda status")
            if "api" not in options.without:
                print(
                    f"The dashboard is at {local.env['SDA_API_URL']}. Log in with the token in {local.path / 'token'}"
                )
            if "SDA_S3_INBOX_URL" in local.env and not {"api", "inbox"} & set(options.without):
                print(
                    f"To upload, in a shell without those settings, with the SDA_DEMO_PASSWORD in {local.path / 'env'}:"
                )
                print(f"  sda login {local.env['SDA_API_URL']} --user {local.env['SDA_DEMO_USER']}")
                print("  sda upload FOLDER")
            if "SDA_SFTP_PORT" in local.env and "inbox" not in options.without:
                known = shlex.quote(f'UserKnownHostsFile="{local.path}/known_hosts"')
                print(f"By SFTP, with $SDA_DEMO_PASSWORD: sftp -P $SDA_SFTP_PORT -o {known} $SDA_DEMO_USER@127.0.0.1")
            sys.stdout.flush()
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        session.run(serve)
