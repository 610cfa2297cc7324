"""One name for a file whose accents are spelt in two ways: composed, or decomposed as macOS sends them.

The node knows an upload by its composed name. The inbox may hold it under either, and so may each of its folders.
"""

import itertools
from unicodedata import normalize

_MOST_MIXED_NAMES = 4


def spellings(key: str) -> list[str]:
    """The keys that may hold the file of this name, the composed one first."""
    if key.isascii():
        return [key]
    forms = [dict.fromkeys([normalize("NFC", name), normalize("NFD", name)]) for name in key.split("/")]
    if sum(len(each) > 1 for each in forms) <= _MOST_MIXED_NAMES:
        found = ["/".join(names) for names in itertools.product(*forms)]
    else:
        found = [normalize("NFC", key), normalize("NFD", key)]
    return found if key in found else [key]  # a name that mixes both ways could not be found from another spelling


def composed(key: str) -> str:
    return spellings(key)[0]
