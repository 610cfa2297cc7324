"""How an erasure looks on a terminal, before and after."""

from collections.abc import Sequence

from sda.archive.erasure import Plan
from sda.output import console, facts, print_table, say, tinted
from sda_common.preservation.receipts import Receipt


def print_plan(planned: Sequence[Plan]) -> None:
    for file in planned:
        say(f"{file.user}/{file.filepath}: {file.state}, {file.accession_id or 'no accession ID'}, {file.id}", "bold")
        if file.body_sha256:
            say("  its header in the database and in the catalogs")
        for copy in file.copies:
            say(f"  its copy in the {copy.storage}: {copy.key}")
        say("  its upload, if the inbox has it")
        for dataset_id in file.datasets:
            say(f"  its place in the dataset {dataset_id}")


def print_receipts(receipts: Sequence[Receipt]) -> None:
    for receipt in receipts:
        console.print()
        file = {"File": receipt.id, "Accession ID": receipt.accession_id, "Path": f"{receipt.user}/{receipt.filepath}"}
        console.print(facts(file | {"Erased": receipt.erased_at, "By": receipt.erased_by, "Reason": receipt.reason}))
        console.print()
        rows = [(tinted(outcome), line.what, line.where, line.at, line.detail) for outcome, line in receipt.lines()]
        print_table(["Outcome", "What", "Where", "When", "Detail"], rows, "The node had nothing of it.")
    if any(receipt.pending for receipt in receipts):
        say("The daemons go on with what is pending. `sda files receipt` shows how far they are.", "yellow")
