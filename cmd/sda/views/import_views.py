"""Printing an import's findings as they come, and then its summary."""

from sda.imports.report import Finding, Kind, Summary
from sda.output import console, facts, say
from sda_common.reports.units import size


class AsText:
    def finding(self, finding: Finding) -> None:
        name = f"{finding.accession_id} ({finding.name})" if finding.accession_id else finding.name
        say(f"{finding.kind}: {name}: {finding.detail}", "yellow" if finding.kind == Kind.ON_ITS_WAY else "red")

    def summary(self, summary: Summary) -> None:
        say(f"{'A dry run: this would be imported' if summary.dry_run else 'Imported'} from {summary.system}:", "bold")
        counts = {
            "New files": f"{summary.files:,}, {size(summary.bytes)}",
            "New second copies": summary.second_copies,
            "New datasets": summary.datasets,
            "Changed datasets": summary.changed_datasets or None,
            "Files that the node has": summary.known_files or None,
            "Erased here, and left out": summary.erased_files or None,
            "Uploads on their way": summary.on_their_way,
            "Problems": summary.problems,
        }
        console.print(facts(counts))


class AsJson:
    """One object: the list `findings`, and then the summary's fields."""

    def __init__(self) -> None:
        self._has_begun = False

    def finding(self, finding: Finding) -> None:
        print("," if self._has_begun else '{"findings": [', finding.model_dump_json(ensure_ascii=True))
        self._has_begun = True

    def summary(self, summary: Summary) -> None:
        print("]," if self._has_begun else '{"findings": [],', summary.model_dump_json().removeprefix("{"))
