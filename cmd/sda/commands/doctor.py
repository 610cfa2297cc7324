import typer

from sda.commands.options import Json


def doctor(json: Json = False) -> None:
    """Check settings, schema, rights, topology, keys, storage, workers and the link. Exits with 1 on any fault."""
    from sda import output, session
    from sda.doctor import examine, print_findings

    findings = session.run(examine)
    output.report(findings, json, print_findings)
    raise typer.Exit(1 if any(finding.result == "fault" for finding in findings) else 0)
