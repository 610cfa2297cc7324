import typer

from sda.commands.options import Json

app = typer.Typer(name="broker", help="The broker.")


@app.command()
def apply(json: Json = False) -> None:
    """Set up the queues, the daemons' users and rights, and the link to Central EGA. Safe to run again.

    Needs SDA_BROKER_MANAGEMENT_URL and an administrator's login.
    """
    from sda import output, session
    from sda.provisioning.broker import apply_to_broker

    applied = session.run(lambda node: apply_to_broker(node.environment))
    done = f"Applied {', '.join(f'{count} {kind}' for kind, count in applied.items())}.".replace("_", " ")
    output.report(applied, json, lambda _: output.say(done))
