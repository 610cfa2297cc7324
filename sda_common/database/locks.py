from enum import IntEnum


class Lock(IntEnum):
    """The first key of each advisory lock that has two. A path's lock has one key, and so cannot meet these."""

    SCHEMA = 0
    CURRENT_KEY = 2  # the function current_key() shares it
    SOURCES = 3
    KEYS = 4
    DATASETS = 5  # changes to datasets share it, so that a catalog can wait for those that are under way
    ROOM = 6  # with a storage's name. The function begin_copies() takes it
    MOVES = 7
    ORDERS = 8  # on a standalone node, each order is checked against those before it

    @property
    def statement(self) -> str:
        """Holds it until the commit."""
        return f"SELECT pg_advisory_xact_lock({self}, 0)"

    @property
    def shared_statement(self) -> str:
        return f"SELECT pg_advisory_xact_lock_shared({self}, 0)"
