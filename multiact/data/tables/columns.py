"""The names of a table's columns, and the limit on its size."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from multiact.errors import InputError, unknown

MOST_CELLS = 200_000_000


def column_names(header: Sequence[object]) -> list[str]:
    cleaned = (" ".join(unicodedata.normalize("NFC", str(name)).split()) for name in header)
    # As pandas calls them, so that `preprocess` finds them in a frame that pandas has read.
    names = [name or f"Unnamed: {place}" for place, name in enumerate(cleaned)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}: rename one")
    return names


def column_named(name: str, columns: Sequence[str], what: str) -> str:
    """The column that the user means, though it may be spelt with other capitals."""
    if name in columns:
        return name
    matches = [each for each in columns if plain_name(each) == plain_name(name)]
    if len(matches) != 1:
        raise unknown(what, name, columns)
    return matches[0]


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def check_cells(rows: int, columns: int, slack: float = 1) -> None:
    if rows * columns > slack * MOST_CELLS:
        count = f"{'about ' * (slack > 1)}{rows:,} rows of {columns:,} columns"
        raise InputError(f"{count} are over the limit of {MOST_CELLS:,} cells")
