from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sda.commands.options import Json

if TYPE_CHECKING:
    from sda.provisioning.chart_secrets import Key

app = typer.Typer(name="secrets", help="The chart's Secrets in Kubernetes.")


@app.command()
def create(
    chart: Annotated[str, typer.Argument(help="As for `helm install`, such as charts/sda.")],
    values: Annotated[list[Path], typer.Option("--values", "-f", help="The node's values. Repeatable.")],
    folder: Annotated[Path, typer.Option("--dir", help="Where the files SECRET/KEY are. By default ./secrets.")] = Path(
        "secrets"
    ),
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="As for kubectl.")] = None,
    context: Annotated[str | None, typer.Option(help="As for kubectl.")] = None,
    json: Json = False,
) -> None:
    """Make the Secrets that these values need, and add what existing ones lack. Needs helm and kubectl.

    It generates the daemons' passwords, the SFTP host key and a new node's key pair. It reads any other value from
    the file SECRET/KEY, or asks for it at a terminal. It changes no value that the cluster has, and exits with 1
    while any is missing.
    """
    from sda import output
    from sda.provisioning import chart_secrets, kubernetes

    cluster = kubernetes.Cluster(namespace, context)
    keys = list(chart_secrets.complete(cluster, kubernetes.needed_by(chart, values), folder))
    output.report(keys, json, _print_keys)
    if any(key.origin is chart_secrets.Origin.MISSING for key in keys):
        raise typer.Exit(1)


def _print_keys(keys: "list[Key]") -> None:
    from collections import Counter

    from sda.output import say
    from sda.provisioning.chart_secrets import Origin

    for secret in dict.fromkeys(key.secret for key in keys):
        counts = Counter(key.origin for key in keys if key.secret == secret)
        say(f"{secret}: {', '.join(f'{count} {origin}' for origin, count in counts.items())}")
    if missing := [key.file for key in keys if key.origin is Origin.MISSING]:
        say("Put the missing values in these files, and run the command again:", "red")
        for file in missing:
            say(f"  {file}")
