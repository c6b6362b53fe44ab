"""The samples of `dataset=table`: its features and labels, from one file or two."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.data.samples import Samples, checked
from multiact.data.tables.cells import MISSING, as_text, values_of
from multiact.data.tables.columns import column_named
from multiact.data.tables.files import Sheet, read_sheet
from multiact.data.tables.labelling import labelled_rows, labels_of, stacked
from multiact.errors import InputError
from multiact.spec.run import Dataset


def read_table(dataset: Dataset) -> Samples:
    """Its inputs are numbers of rows, since only the training split can say how to encode them."""
    assert dataset.path and dataset.label
    sheet = read_sheet(Path(dataset.path), dataset)
    names = list(sheet.frame.columns)
    labels = [column_named(name, names, "label") for name in dataset.label]
    dropped, kept, categorical = (
        [
            column_named(name, names, f"column in dataset.{key}")
            for name in getattr(dataset, key) or ()
        ]
        for key in ("drop", "keep", "categorical")
    )
    features = [name for name in names if name not in (*labels, *dropped)]
    if not features:
        raise InputError("it has no column beside the label")

    frame, skipped = labelled_rows(sheet.frame, labels, dataset)
    table = _values(sheet._replace(frame=frame), features, categorical, dataset)
    cells, training_rows = frame[labels], len(frame)
    if dataset.test_path:
        test_table, test_cells, test_skipped = _test_file(table, labels, sheet.decimal, dataset)
        table = pd.concat([table, test_table], ignore_index=True)
        table = table.astype({name: "category" for name in table if table[name].dtype != float})
        cells, skipped = stacked(cells, test_cells), skipped + test_skipped

    targets, rows = labels_of(cells, sheet.decimal, dataset), np.arange(len(table))
    splits = {"train": (rows[:training_rows], targets[:training_rows])}
    if dataset.test_path:
        splits["test"] = rows[training_rows:], targets[training_rows:]
    as_spelt = dataset.model_copy(update={"label": tuple(labels)})
    samples = checked(as_spelt, splits, are_row_numbers=True)
    said = f"{skipped:,} rows that have no label" if skipped else None
    return replace(samples, table=table, skipped=said, vouched_for=frozenset([*kept, *categorical]))


def _test_file(
    like: pd.DataFrame, labels: list[str], decimal: str | None, dataset: Dataset
) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Its features, the cells of its labels, and how many rows were skipped."""
    try:
        sheet = read_sheet(Path(dataset.test_path or ""), dataset)
        names = list(sheet.frame.columns)
        spellings = {column_named(name, names, "label"): name for name in labels}
        frame, skipped = labelled_rows(sheet.frame.rename(columns=spellings), labels, dataset)
        values = {}
        for name in like.columns:
            if name not in frame and like[name].isna().all():
                continue
            column = frame[column_named(name, list(frame.columns), "column")]
            if types.is_float_dtype(like[name]):
                mark = sheet.decimal or decimal
                values[name] = values_of(column, mark, dataset.missing or (), may_be_text=False)
            else:
                values[name] = as_text(column, [*MISSING, *(dataset.missing or ())])
    except InputError as error:
        raise InputError(f"in its test file {dataset.test_path}: {error}") from None
    return pd.DataFrame(values), frame[labels], skipped


def _values(
    sheet: Sheet, features: list[str], categorical: list[str], dataset: Dataset
) -> pd.DataFrame:
    missing = dataset.missing or ()
    columns = {
        name: as_text(sheet.frame[name], [*MISSING, *missing])
        if name in categorical
        else values_of(sheet.frame[name], sheet.decimal, missing)
        for name in features
    }
    return pd.DataFrame(columns, copy=False)
