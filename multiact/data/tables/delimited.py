"""CSV and its kin: how the cells are separated, where the header is, and then the cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import clevercsv
import pyarrow as pa
from pyarrow import csv as arrow_csv

from multiact.data.tables.cells import MISSING, decimal_mark_of
from multiact.data.tables.columns import check_cells, column_named, column_names, plain_name
from multiact.data.tables.parts import parsed_in_parts
from multiact.data.texts import UNDECODABLE, decoded
from multiact.errors import InputError
from multiact.spec.run import Dataset

ROWS_FOR_THE_LAYOUT = 300
_BYTES_FOR_THE_LAYOUT = 2**21
_FEWEST_LINES_TO_SNIFF, _CHARACTERS_TO_SNIFF = 10, 4000

Rows = list[list[str]]


def read_delimited(
    content: Any, dataset: Dataset, delimiter: str | None = None
) -> tuple[Any, str | None]:
    """From an Arrow buffer: an Arrow table, and its decimal mark if the file shows it."""
    start = content[:_BYTES_FOR_THE_LAYOUT].to_pybytes()
    head, encoding = decoded(start, dataset.encoding, is_whole=len(start) == len(content))
    lines = list(islice(io.StringIO(head, newline=""), 10 * ROWS_FOR_THE_LAYOUT))
    delimiter = delimiter or _delimiter_of(lines)
    reader = csv.reader(lines, delimiter=delimiter)
    rows, lines_so_far = [], []
    for row in islice(reader, ROWS_FOR_THE_LAYOUT):
        rows.append(row)
        lines_so_far.append(reader.line_num)

    at = _place_of_header(rows, dataset)
    body = [row for row in rows[at + 1 :] if _filled(row)]
    if not body:
        raise InputError("it has no rows below its header")
    names = _names_for(rows[at], body)
    labels = [column_named(name, names, "label") for name in dataset.label or ()]
    # Later lines may be longer than these, so only an excess that is plain is refused at once.
    check_cells(start.count(b"\n") * len(content) // len(start), len(names), slack=1.5)

    decimal = dataset.decimal or decimal_mark_of(body, delimiter)
    # A class such as 007 or NA must stay as it is written.
    as_text = [name for name in labels if not _are_amounts(body, names.index(name), dataset)]
    reading = arrow_csv.ReadOptions(
        column_names=names,
        skip_rows=lines_so_far[at],
        encoding=encoding,
        block_size=_BYTES_FOR_THE_LAYOUT,
    )
    converting = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(
            as_text if decimal else names, pa.dictionary(pa.int32(), pa.string())
        ),
        null_values=sorted(MISSING),
        decimal_point=decimal or ".",
        auto_dict_encode=True,
    )
    table = _parsed(content, delimiter, reading, converting)
    check_cells(table.num_rows, len(names))
    return table, decimal


def place_of_label(rows: Rows, dataset: Dataset) -> int | None:
    """The first row that names the label, beside other things."""
    label = plain_name((dataset.label or ("",))[0])
    places = (
        at for at, row in enumerate(rows) if label in map(plain_name, row) and _filled(row) > 1
    )
    return next(places, None)


def _delimiter_of(lines: list[str]) -> str:
    longest = max(map(len, lines), default=0)
    count = max(_FEWEST_LINES_TO_SNIFF, _CHARACTERS_TO_SNIFF // (1 + longest))
    # A long preamble must not be all that is seen.
    lines = [line for line in lines[:ROWS_FOR_THE_LAYOUT] if line.strip()]
    sample = "".join(lines[:: max(1, len(lines) // count)])
    if not sample:
        raise InputError("it is empty")
    if "\0" in "".join(lines):
        raise InputError("it is not text. A workbook must end in .xlsx, and Parquet in .parquet")
    found = clevercsv.Sniffer().sniff(sample, delimiters=",;\t|")
    if found is None:
        raise InputError("its cells are not separated by commas, semicolons, tabs or bars")
    return found.delimiter or ","


def _parsed(content: Any, delimiter: str, reading: Any, converting: Any) -> Any:
    misfits = []

    def judge(row: Any) -> str:
        """A line of one cell is a note or a blank. Any other has lost or gained a cell."""
        (cells,) = csv.reader([row.text], delimiter=delimiter)
        if _filled(cells) > 1:
            misfits.append(row)
        return "error" if _filled(cells) > 1 else "skip"

    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=judge
    )
    try:
        table = parsed_in_parts(content, reading, parsing, converting)
        if table is None:
            misfits.clear()  # a part may have begun within a cell
            table = arrow_csv.read_csv(pa.BufferReader(content), reading, parsing, converting)
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:
        if not misfits:
            raise InputError(f"it is not a readable table: {error}") from None
        row = misfits[0]
        raise InputError(
            f"this row has {row.actual_columns} cells, but the header has {row.expected_columns}: "
            f"{row.text[:200]!r}"
        ) from None
    for column in table.schema:
        if "binary" in str(column.type):
            raise InputError(f"column {column.name!r} is not utf-8. {UNDECODABLE}")
    return table


def _place_of_header(rows: Rows, dataset: Dataset) -> int:
    """Without the label, it is the first row that is mostly filled, whose names an error lists."""
    if (place := place_of_label(rows, dataset)) is not None:
        return place
    widths = [_filled(row) for row in rows]
    return next((place for place, width in enumerate(widths) if 2 * width > max(widths)), 0)


def _are_amounts(body: Rows, place: int, dataset: Dataset) -> bool:
    if dataset.task:
        return dataset.task == "regression"
    return any(
        re.fullmatch(r"-?\d+[.,]\d*[1-9]", cell) for row in body for cell in row[place : place + 1]
    )


def _names_for(header: list[str], body: Rows) -> list[str]:
    """A delimiter at the end of the header alone, or of the rows alone, adds no column."""
    widths = Counter(len(row) for row in body if _filled(row) > 1)
    cells = widths.most_common(1)[0][0] if widths else len(header)
    if not _filled(header[cells:]) and not any(_filled(row[len(header) :]) for row in body):
        header = (header + [""] * cells)[:cells]
    return column_names(header)


def _filled(row: Sequence[str]) -> int:
    return len(list(filter(str.strip, row)))
