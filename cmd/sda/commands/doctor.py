import typer

from sda.commands.options import Json


def doctor(json: Json = False) -> None:
    """Check how the node is set up, and show all that `sda status` calls unwell. Exits with 1 on any fault."""
    from sda import output, session
    from sda.doctor import examine, print_findings

    findings = session.run(examine)
    output.report(findings, json, print_findings)
    raise typer.Exit(1 if any(finding.result == "fault" for finding in findings) else 0)
