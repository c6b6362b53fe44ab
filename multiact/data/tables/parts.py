"""A large CSV file, parsed a part at a time so that its numbers are in memory only once."""

import copy
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from multiact.data.tables.columns import MOST_CELLS, check_cells
from multiact.spec import machine

BYTES_IN_A_PART = 2**21
_LINE_END = re.compile(b"\n")


class _CutInACellError(Exception):
    """A quoted cell may hold a line end."""


def parsed_in_parts(content: Any, reading: Any, parsing: Any, converting: Any) -> Any | None:
    """The Arrow table, if the parts are whole rows and each column keeps its first part's type."""
    has_plain_line_ends = b"\n".decode(reading.encoding, "ignore") == "\n"  # UTF-16 has not
    if len(content) <= BYTES_IN_A_PART or not has_plain_line_ends:
        return None
    reading, converting = copy.copy(reading), copy.copy(converting)
    reading.use_threads, reading.block_size = False, 2 * BYTES_IN_A_PART

    def parsed(part: Any) -> Any:
        if np.count_nonzero(np.frombuffer(part, np.uint8) == ord('"')) % 2:
            raise _CutInACellError
        return arrow_csv.read_csv(pa.BufferReader(part), reading, parsing, converting)

    parts = _parts_of(content)
    with (
        suppress(_CutInACellError, pa.ArrowInvalid, UnicodeDecodeError),
        ThreadPoolExecutor(machine.cores()) as threads,
    ):
        first = parsed(next(parts))
        reading.skip_rows, converting.column_types = 0, first.schema
        joined = _Joined(first, most_rows=len(content) // first.num_columns + 1)
        for table in threads.map(parsed, parts):
            joined.add(table)
        return joined.as_table()
    return None


def _parts_of(content: Any) -> Iterator[Any]:
    start = 0
    while start < len(content):
        found = _LINE_END.search(content, start + BYTES_IN_A_PART)
        end = found.end() if found else len(content)
        yield content[start:end]
        start = end


class _Joined:
    """Floats go straight to the arrays that pandas will use. Room that stays empty is free."""

    def __init__(self, first: Any, most_rows: int) -> None:
        room = min(most_rows, MOST_CELLS // first.num_columns)
        self.names, self.rows = first.column_names, 0
        self.floats = {each.name: np.empty(room) for each in first.schema if each.type == "double"}
        self.others: list[Any] = []
        self.add(first)

    def add(self, table: Any) -> None:
        start, self.rows = self.rows, self.rows + table.num_rows
        check_cells(self.rows, len(self.names))
        for name, numbers in self.floats.items():
            numbers[start : self.rows] = table[name].to_numpy()
        self.others.append(table.drop_columns(list(self.floats)))

    def as_table(self) -> Any:
        others = pa.concat_tables(self.others)
        floats = {name: numbers[: self.rows] for name, numbers in self.floats.items()}
        return pa.table(
            {name: floats[name] if name in floats else others[name] for name in self.names}
        )
