"""Where each file of a dataset goes in an export's folder."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple
from uuid import UUID

_LONGEST_NAME = 255


class Member(NamedTuple):
    id: UUID
    accession_id: str
    path: str
    """Within its user's folder."""
    size: int


def assign_paths(members: Sequence[Member], reserved: Collection[str]) -> dict[UUID, str]:
    """Each file gets its own path. If that is taken, it gets the same below its accession ID, or else its UUID."""
    paths: dict[UUID, str] = {}
    tree = _Tree(reserved)
    for pattern in ("{0.path}", "{0.accession_id}/{0.path}", "{0.id}.c4gh"):
        for member in members:
            if member.id not in paths and tree.take(path := pattern.format(member)):
                paths[member.id] = path
    return paths


class _Tree:
    """Letter case is ignored, since the folder may be copied to a disk that ignores it."""

    def __init__(self, files: Collection[str]) -> None:
        self._files = set(files)
        self._folders: set[str] = set()

    def take(self, path: str) -> bool:
        """Say whether the path was free, and leads nowhere else on any system."""
        names = path.split("/")
        if "\\" in path or any(name in ("", ".", "..") or len(name.encode()) > _LONGEST_NAME for name in names):
            return False
        *folders, file = accumulate(map(str.casefold, names), "{}/{}".format)
        if file in self._files or file in self._folders or self._files.intersection(folders):
            return False
        self._files.add(file)
        self._folders.update(folders)
        return True
