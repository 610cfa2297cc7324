"""How datasets and the archive's upkeep look on a terminal."""

from collections.abc import Sequence

from sda.archive.catalog_merge import Restoration
from sda.archive.dataset_export import MANIFEST, Delivery
from sda.archive.fixity_check import Result
from sda.archive.key_rotation import Rotation
from sda.archive.mismatches import REMEDIES, Mismatch
from sda.output import console, print_table, say
from sda.views.pipeline_views import print_fields, print_files
from sda_common.reports.datasets import Dataset, DatasetReport
from sda_common.reports.lookup import FileView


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
        say("When no upload waits for an old key any more, run `sda keys retire`.")


def print_restoration(result: Restoration) -> None:
    held = f"{result.files:,} files and {result.datasets:,} datasets"
    say(f"Restored {held}, as of {result.taken_at:%Y-%m-%d %H:%M} UTC.")
    say(f"Files that the database lacked or knew less of: {result.taken:,}.")
    for file_id in result.conflicts:
        say(f"Left {file_id} alone: the database has it with another body or accession ID.", "red")
    if result.unfinished:
        say(result.unfinished, "red")


def print_delivery(result: Delivery) -> None:
    say(f"Files of {result.dataset} in {result.folder}: {result.written:,} written, {result.kept:,} there already.")
    for accession_id, reason in result.failed.items():
        say(f"Could not write {accession_id}: {reason}", "red")
    for path in result.strays:
        say(f"{path} is no file of the dataset. Remove it before you pass the folder on.", "red")
    if result.failed:
        say("No manifest has been written. Run this again when you have seen to those files.", "red")
    else:
        say(f"{MANIFEST} has their accession IDs and checksums.")


def print_mismatches(found: Sequence[Mismatch]) -> None:
    rows = [(each.storage, each.key, each.problem) for each in found]
    print_table(["Storage", "Key", "Problem"], rows, "The database and the storage agree.")
    for problem in dict.fromkeys(each.problem for each in found):
        say(f"{problem}: {REMEDIES[problem]}", "cyan")
