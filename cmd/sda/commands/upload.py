"""An uploader's commands. They talk only to the API and the S3 inbox."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json


class S3Tool(StrEnum):
    S3CMD = "s3cmd"
    RCLONE = "rclone"
    AWS = "aws"


def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="The node's address, as that of its dashboard.")],
    user: Annotated[
        str | None, typer.Option(help="Your Central EGA user name. Without it, you log in through a browser.")
    ] = None,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read the password, and do not ask.")
    ] = False,
    days: Annotated[int, typer.Option(min=1, help="How long the login lasts.")] = 7,
    json: Json = False,
) -> None:
    """Log in to a node as an uploader. The token is stored where only you can read it."""
    import getpass

    from sda import output
    from sda.uploader import login as logins
    from sda_common.errors import printable
    from sda_common.settings import has_variable

    client = logins.client_for(url)
    if password_stdin and not user:
        raise typer.BadParameter("needs --user", param_hint="--password-stdin")
    if user:
        password = sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n") if password_stdin else getpass.getpass()
        if not password:
            raise typer.BadParameter("the password is empty")
        made = logins.with_password(client, user, password, days)
    else:
        made = logins.with_provider(client, days, lambda line: print(printable(line), file=sys.stderr, flush=True))
    until = made["expires_at"][:16].replace("T", " ")
    output.report(made, json, lambda _: output.say(f"Logged in as {made['user']} until {until} UTC."))
    for name in filter(has_variable, ["SDA_API_TOKEN", "SDA_DATABASE_URL"]):
        print(f"{name} is set in this shell. Unset it, or some commands use that and not the login.", file=sys.stderr)


def logout(json: Json = False) -> None:
    """Revoke the token that `sda login` has stored, and remove it."""
    from sda import output
    from sda.uploader import login as logins

    url = logins.log_out()
    output.report({"url": url}, json, lambda _: output.say(f"Logged out of {url}."))


def upload(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.")],
    to: Annotated[str, typer.Option(metavar="FOLDER", help="A folder in your inbox to put them in.")] = "",
    parallel: Annotated[int, typer.Option(min=1, max=16, help="How many files to send at once.")] = 6,
    allow_cut: Annotated[
        bool, typer.Option("--allow-cut", help="Also send files whose end marker is missing, if the node takes them.")
    ] = False,
    json: Json = False,
) -> None:
    """Encrypt files for the node while sending them to your inbox, and have the node prove what has arrived.

    A Crypt4GH file is sent as it is, and any other gets the ending .c4gh. Run it again after an interruption, and it
    sends only what is missing or has changed. Exits with 1 if any file fails.
    """
    from functools import partial

    from sda import output
    from sda.uploader import local_files
    from sda.uploader import login as logins
    from sda.uploader import upload as uploads
    from sda.uploader.s3_client import PATIENCE_SECONDS
    from sda.views import uploader_views
    from sda_common.errors import SdaError

    files, failures = local_files.find(paths, to)
    if not (files or failures):
        raise SdaError("There are no files in those folders.")
    client, access = logins.s3_access(PATIENCE_SECONDS)
    print(f"Uploading to your inbox at {client.settings.address}", file=sys.stderr)
    options = uploads.Options(parallel, allow_cut, partial(output.long_progress, in_bytes=True), output.long_progress)
    result = uploads.upload(client, access, files, options)
    result.failures[:0] = failures
    output.report(result, json, uploader_views.print_upload)
    raise typer.Exit(1 if result.failures else 0)


def s3_config(
    tool: Annotated[
        S3Tool, typer.Option("--for", help="sda-cli reads s3cmd's. With aws, variables for boto3 and the AWS command.")
    ] = S3Tool.S3CMD,
    json: Json = False,
) -> None:
    """Print the configuration for an S3 client. It holds secrets, which end with your login."""
    from sda import output
    from sda.uploader import login as logins

    _, access = logins.s3_access()
    texts = {S3Tool.S3CMD: access.for_s3cmd, S3Tool.RCLONE: access.for_rclone, S3Tool.AWS: access.for_aws}
    output.report(access, json, lambda _: print(texts[tool](), end=""))
