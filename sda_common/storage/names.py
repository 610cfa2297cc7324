"""The storages' names. A name is a role, and from the second archive or backup on also a number: `archive-2`."""

import os
import re
from collections.abc import Mapping

ROLES = ("inbox", "archive", "backup", "catalog")
WITH_COPIES = ("archive", "backup")
_LOCATION = re.compile(r"SDA_(INBOX|CATALOG|(?:ARCHIVE|BACKUP)(?:_(?:[2-9]|[1-9]\d+))?)_LOCATION")


def role_of(name: str) -> str:
    return name.partition("-")[0]


def prefix_of(name: str) -> str:
    """What the names of the storage's settings start with."""
    return f"SDA_{name.upper().replace('-', '_')}_"


def in_order(name: str) -> tuple[int, int]:
    """A key to sort names by. Within a role, new copies go to the first storage that has room."""
    role, _, number = name.partition("-")
    return ROLES.index(role), int(number or 1)


def names_in(environment: Mapping[str, str] = os.environ, *roles: str) -> list[str]:
    """The storages whose locations are set: those with these roles, or else all."""
    found = (_LOCATION.fullmatch(variable) for variable, value in environment.items() if value)
    names = (each[1].lower().replace("_", "-") for each in found if each)
    return sorted((name for name in names if role_of(name) in (roles or ROLES)), key=in_order)
