"""How sources look on a terminal."""

from collections.abc import Sequence

from sda.output import console, facts, print_table, tinted
from sda.views.job_views import print_jobs
from sda_common.reports.sources import SourceReport, SourceView
from sda_common.reports.units import duration


def print_sources(sources: Sequence[SourceView]) -> None:
    rows = [
        (s.name, s.user, duration(s.every_seconds), tinted(s.condition), s.last_success_at, s.error) for s in sources
    ]
    print_table(["Source", "User", "Every", "Condition", "Last success", "Error"], rows, "No sources.")


def print_source(source: SourceReport) -> None:
    shown = {
        "Source": source.name,
        "Condition": tinted(source.condition),
        "Error": source.error,
        "User": source.user,
        "URL": source.url,
        "Every": duration(source.every_seconds) or "only on demand",
        "Filter": source.filter,
        "Last run": source.last_run_at,
        "Last success": source.last_success_at,
        "Failed in a row": source.failed_runs or None,
    }
    console.print(facts(shown))
    console.print()
    print_table(["Not fetched", "Reason"], [(each.filepath, each.reason) for each in source.failures], "No failures.")
    console.print()
    print_jobs([run.model_dump(mode="json") for run in source.runs])
