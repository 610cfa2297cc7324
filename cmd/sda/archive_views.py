"""How datasets and the archive's upkeep look on a terminal."""

from collections.abc import Sequence

from sda.auditing import REMEDIES, Mismatch
from sda.checking import Result
from sda.output import console, print_table, say
from sda.rotating import Rotation
from sda.views import print_fields, print_files
from sda_common.operations.datasets import Dataset, DatasetReport
from sda_common.operations.lookup import FileView


def print_dataset(dataset: DatasetReport) -> None:
    print_fields(Dataset(**dict(dataset)))
    console.print()
    print_files(dataset.files)


def print_damaged(files: Sequence[FileView]) -> None:
    rows = [(f.id, f.accession_id, f.archive_copy, f.backup_copy, f.decrypt_fault, f.checked_at) for f in files]
    print_table(["ID", "Accession ID", "Archive", "Backup", "Does not decrypt", "Checked"], rows, "No damage remains.")


def print_check(result: Result) -> None:
    say(f"Files checked: {result.checked:,}. Repaired: {len(result.repaired):,}.")
    for file_id in result.repaired:
        say(f"Repaired {file_id}.", "yellow")
    for file in result.unchecked:
        say(f"Could not check {file.id}: {file.error}", "red")
    if result.damaged or not result.unchecked:
        print_damaged(result.damaged)


def print_rotation(result: Rotation) -> None:
    say(f"Headers encrypted for {result.key}: {result.rotated:,}.")
    for file_id in result.unopened:
        say(f"No key opens the header of {file_id}.", "red")
    if result.unopened:
        say("Add the missing keys, which `sda keys list` names, and run this again. Destroy no key before that.")
    else:
        say("No other key opens a header now. Keep the old ones until there is a new catalog and database backup.")


def print_mismatches(found: Sequence[Mismatch]) -> None:
    rows = [(each.storage, each.key, each.problem) for each in found]
    print_table(["Storage", "Key", "Problem"], rows, "The database and the storage agree.")
    for problem in dict.fromkeys(each.problem for each in found):
        say(f"{problem}: {REMEDIES[problem]}", "cyan")
