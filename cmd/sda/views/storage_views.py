"""How storages and moves look on a terminal."""

from collections.abc import Sequence

from sda.archive.storage_move import Result
from sda.output import print_table, say, tinted
from sda_common.reports.storages import StorageView
from sda_common.reports.units import size


def print_storages(storages: Sequence[StorageView]) -> None:
    rows = [
        (each.name, each.role, each.use, tinted(each.health), each.copies, size(each.bytes), _room(each), each.location)
        for each in storages
    ]
    headings = ["Name", "Role", "Use", "Health", "Copies", "Bytes", "Room", "Location"]
    print_table(headings, rows, "No storage is known yet. Run `sda storage prepare`.")
    for each in storages:
        if each.trouble:
            say(f"{each.name}: {each.trouble}", "red")


def _room(storage: StorageView) -> str:
    return "" if storage.read_only else size(storage.room)


def print_move(result: Result) -> None:
    say(f"Copies moved from the {result.source} to the {result.target}: {result.moved:,}.")
    for file in result.unmoved:
        say(f"Could not move {file.id}: {file.reason}", "red")
    if result.left:
        say(f"Copies that are still in the {result.source}: {result.left:,}. See to that, and run this again.", "red")
    elif result.undeleted:
        say(f"Objects that the janitor has not been able to delete there: {result.undeleted:,}. See its log.", "red")
    else:
        say(f"The node no longer needs the {result.source}, and you can remove its settings.")
