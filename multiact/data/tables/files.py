"""A CSV, Excel or Parquet file as a DataFrame, wherever in the file its header is."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import clevercsv
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from python_calamine import CalamineError, CalamineWorkbook

from multiact.data.tables.cells import MISSING, decimal_mark_of
from multiact.data.texts import decoded
from multiact.errors import InputError, unknown
from multiact.spec.run import Dataset

MOST_CELLS = 200_000_000
_MOST_BYTES = 20 * MOST_CELLS
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_LINES_FOR_THE_LAYOUT, _CHARACTERS_FOR_THE_DIALECT = 1000, 20_000
_CHARACTERS_FOR_THE_LAYOUT = 2**22

Rows = list[list[str]]


class Sheet(NamedTuple):
    frame: pd.DataFrame  # the label's columns hold text
    decimal: str | None  # unless nothing in the file shows it


def read_sheet(path: Path, dataset: Dataset) -> Sheet:
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit is {_MOST_BYTES:,}")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path, dataset)
        if path.suffix.lower() in _WORKBOOKS:
            return _from_text(_workbook_as_text(path, dataset), dataset, clevercsv.excel)
        with pa.input_stream(path) as file:  # which unpacks a file named .gz or .bz2
            text = decoded(file.read(), dataset.encoding)
        return _from_text(text, dataset, _dialect_of(text))
    except (pa.ArrowException, CalamineError, csv.Error, OSError) as error:
        raise InputError(f"it is not a readable table: {error}") from None


def column_named(name: str, columns: Sequence[str], what: str) -> str:
    """The column that the user means, though it may be spelt with other capitals."""
    matches = [name] if name in columns else [c for c in columns if _plain(c) == _plain(name)]
    if len(matches) != 1:
        raise unknown(what, name, columns)
    return matches[0]


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"{rows:,} rows of {columns:,} columns are over the limit of {MOST_CELLS:,} cells"
        )


def column_names(header: Sequence[object]) -> list[str]:
    cleaned = (" ".join(unicodedata.normalize("NFC", str(name)).split()) for name in header)
    # As pandas calls them, so that `preprocess` finds them in a frame that pandas has read.
    names = [name or f"Unnamed: {place}" for place, name in enumerate(cleaned)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}: rename one")
    return names


def _from_parquet(path: Path, dataset: Dataset) -> Sheet:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    check_cells(file.metadata.num_rows, file.metadata.num_columns)
    frame: pd.DataFrame = file.read().to_pandas().reset_index(drop=True)
    frame.columns = pd.Index(column_names(list(frame.columns)))
    return Sheet(frame, dataset.decimal or ".")


def _workbook_as_text(path: Path, dataset: Dataset) -> str:
    with CalamineWorkbook.from_path(path) as workbook:
        names = workbook.sheet_names
        if dataset.sheet:
            names = [column_named(dataset.sheet, names, "sheet")]
        sheets = {name: workbook.get_sheet_by_name(name) for name in names}
    heads = {
        name: [list(map(_as_cell, row)) for row in sheet.to_python(nrows=_LINES_FOR_THE_LAYOUT)]
        for name, sheet in sheets.items()
    }
    labelled = [name for name in names if _rows_with_the_label(heads[name], dataset)]
    if len(labelled) > 1:
        raise InputError(f"the sheets {labelled} all have the label: choose with dataset.sheet")
    sheet = sheets[labelled[0] if labelled else names[0]]
    check_cells(sheet.height, sheet.width)
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_cell, row) for row in sheet.to_python())
    return text.getvalue()


def _as_cell(value: object) -> str:
    """A workbook keeps every number as a float, and may break a heading into lines."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _dialect_of(text: str) -> Any:
    lines = text[:_CHARACTERS_FOR_THE_LAYOUT].splitlines()[:_LINES_FOR_THE_LAYOUT]
    longest = max(map(len, lines), default=0)
    sample = "\n".join(lines[: max(10, _CHARACTERS_FOR_THE_DIALECT // (1 + longest))])
    if not sample.strip():
        raise InputError("it is empty")
    if "\0" in sample:
        raise InputError("it is not text. A workbook must end in .xlsx, and Parquet in .parquet")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=",;\t|")
    if dialect is None:
        raise InputError("its cells are not separated by commas, semicolons, tabs or bars")
    return dialect


def _from_text(text: str, dataset: Dataset, dialect: Any) -> Sheet:
    delimiter, quote = dialect.delimiter or ",", dialect.quotechar or '"'
    head = io.StringIO(text[:_CHARACTERS_FOR_THE_LAYOUT], newline="")
    reader = csv.reader(iter(head.readline, ""), delimiter=delimiter, quotechar=quote)
    rows, ends = [], []
    for row in islice(reader, _LINES_FOR_THE_LAYOUT):
        rows.append(row)
        ends.append(head.tell())
    at = _place_of_header(rows, dataset)
    body = [row for row in rows[at + 1 :] if _filled(row)]
    if not body:
        raise InputError("it has no rows below its header")
    names = _names_for(rows[at], body)
    labels = [column_named(name, names, "label") for name in dataset.label or ()]
    check_cells(text.count("\n"), len(names))

    decimal = dataset.decimal or decimal_mark_of(body, delimiter)
    typed_by_us = labels if decimal else names
    table = _parsed(text[ends[at] :], names, typed_by_us, delimiter, quote, decimal or ".")
    return Sheet(table.to_pandas(date_as_object=False, split_blocks=True), decimal)


def _parsed(
    body: str, names: list[str], as_text: list[str], delimiter: str, quote: str, decimal: str
) -> Any:
    misfits = []

    def judge(row: Any) -> str:
        """A line of one cell is a note or a blank. Any other has lost or gained a cell."""
        (cells,) = csv.reader([row.text], delimiter=delimiter, quotechar=quote)
        if _filled(cells) > 1:
            misfits.append(row)
        return "error" if misfits else "skip"

    content = body.encode()
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=_CHARACTERS_FOR_THE_LAYOUT),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quote,
                newlines_in_values=quote in body,
                invalid_row_handler=judge,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(as_text, pa.string()),
                null_values=sorted(MISSING),
                decimal_point=decimal,
            ),
        )
    except pa.ArrowInvalid:
        if not misfits:
            raise
        row = misfits[0]
        raise InputError(
            f"this row has {row.actual_columns} cells, but the header has {len(names)}: "
            f"{row.text[:200]!r}"
        ) from None


def _place_of_header(rows: Rows, dataset: Dataset) -> int:
    """The row that names the label, or else the first full one, whose names an error can list."""
    if places := _rows_with_the_label(rows, dataset):
        return places[0]
    widths = [_filled(row) for row in rows]
    return next(place for place, width in enumerate(widths) if width > max(widths) / 2 - 0.25)


def _rows_with_the_label(rows: Rows, dataset: Dataset) -> list[int]:
    label = _plain((dataset.label or ("",))[0])
    return [at for at, row in enumerate(rows) if _filled(row) > 1 and label in map(_plain, row)]


def _names_for(header: list[str], body: Rows) -> list[str]:
    """A delimiter at the end of the header alone, or of the rows alone, adds no column."""
    width = Counter(len(row) for row in body if _filled(row) > 1).most_common(1)
    cells = width[0][0] if width else len(header)
    if not _filled(header[cells:]) and not any(_filled(row[len(header) :]) for row in body):
        header = (header + [""] * cells)[:cells]
    return column_names(header)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
