"""A CSV, Excel or Parquet file as a DataFrame."""

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from multiact.data.tables.columns import MOST_CELLS, check_cells, column_named, column_names
from multiact.data.tables.delimited import ROWS_FOR_THE_LAYOUT, place_of_label, read_delimited
from multiact.errors import InputError
from multiact.spec.run import Dataset

_MOST_BYTES = 20 * MOST_CELLS
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PACKED = {".gz", ".bz2", ".zst"}


class Sheet(NamedTuple):
    frame: pd.DataFrame
    decimal: str | None  # unless nothing in the file shows it


def read_sheet(path: Path, dataset: Dataset) -> Sheet:
    _check_bytes(path.stat().st_size)
    suffix = path.suffix.lower()
    decimal: str | None
    try:
        if suffix in (".parquet", ".pq"):
            table, decimal = _from_parquet(path), dataset.decimal or "."
        elif suffix in _WORKBOOKS:
            in_utf8 = dataset.model_copy(update={"encoding": None})
            table, decimal = read_delimited(_workbook_as_csv(path, dataset), in_utf8, delimiter=",")
        else:
            content = (
                _unpacked(path) if suffix in _PACKED else pa.memory_map(str(path)).read_buffer()
            )
            table, decimal = read_delimited(content, dataset)
        frame = table.to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    except (pa.ArrowException, CalamineError, csv.Error, OSError) as error:
        raise InputError(f"it is not a readable table: {error}") from None
    frame.columns = pd.Index(column_names(list(frame.columns)))
    return Sheet(frame.reset_index(drop=True), decimal)


def _check_bytes(size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(f"it is over the limit of {_MOST_BYTES:,} bytes")


def _unpacked(path: Path) -> Any:
    content = bytearray()
    with pa.input_stream(path) as file:
        while block := file.read(2**24):
            content += block
            _check_bytes(len(content))
    return pa.py_buffer(content)


def _from_parquet(path: Path) -> Any:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    check_cells(file.metadata.num_rows, file.metadata.num_columns)
    return file.read()


def _workbook_as_csv(path: Path, dataset: Dataset) -> Any:
    """So that a title, notes and numbers typed as text are understood as they are in a CSV file."""
    with CalamineWorkbook.from_path(path) as workbook:
        names = workbook.sheet_names
        if dataset.sheet:
            names = [column_named(dataset.sheet, names, "sheet")]
        sheets = {name: workbook.get_sheet_by_name(name) for name in names}
    heads = {
        name: [list(map(_as_cell, row)) for row in sheet.to_python(nrows=ROWS_FOR_THE_LAYOUT)]
        for name, sheet in sheets.items()
    }
    labelled = [name for name in names if place_of_label(heads[name], dataset) is not None]
    if len(labelled) > 1:
        raise InputError(f"the sheets {labelled} all have the label: choose with dataset.sheet")
    sheet = sheets[labelled[0] if labelled else names[0]]
    check_cells(sheet.height, sheet.width)
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_cell, row) for row in sheet.to_python())
    return pa.py_buffer(text.getvalue().encode())


def _as_cell(value: object) -> str:
    """A workbook keeps every number as a float."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
