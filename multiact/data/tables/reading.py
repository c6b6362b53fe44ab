"""The samples of `dataset=table`: which rows count, and which columns are labels."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.data.samples import Array, Samples, checked
from multiact.data.tables.cells import MISSING, as_text, values_of
from multiact.data.tables.columns import column_named
from multiact.data.tables.files import Sheet, read_sheet
from multiact.errors import InputError
from multiact.spec.run import Dataset

_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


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

    frame, skipped = _labelled_rows(sheet.frame, labels, dataset)
    table = _values(sheet._replace(frame=frame), features, categorical, dataset)
    cells, training_rows = frame[labels], len(frame)
    if dataset.test_path:
        test_table, test_cells, test_skipped = _test_file(table, labels, sheet.decimal, dataset)
        table = pd.concat([table, test_table], ignore_index=True)
        table = table.astype({name: "category" for name in table if table[name].dtype != float})
        cells, skipped = pd.concat([cells.astype("str"), test_cells]), skipped + test_skipped

    targets, rows = _labels(cells, sheet.decimal, dataset), np.arange(len(table))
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
        frame, skipped = _labelled_rows(sheet.frame.rename(columns=spellings), labels, dataset)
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
    return pd.DataFrame(values), frame[labels].astype("str"), skipped


def _labelled_rows(
    frame: pd.DataFrame, labels: list[str], dataset: Dataset
) -> tuple[pd.DataFrame, int]:
    """And how many others there are, not counting empty rows and repeated headers."""
    is_unlabelled, is_a_header = np.zeros((2, len(frame)), bool)
    for name in labels:
        text = as_text(frame[name], ["", *(dataset.missing or ())])
        words = pd.Series(text.cat.categories)
        is_a_mark = words.isin(MISSING)
        # Among words, "None" or "NA" can be a class. Among numbers it marks a gap.
        are_numbers = words[~is_a_mark & (words != name)].str.contains(r"^\W*\d").all()
        is_unlabelled |= (
            text.isna() | text.isin(words[is_a_mark] if are_numbers else [])
        ).to_numpy()
        is_a_header |= (text == name).to_numpy()
    if is_a_header.any():  # or the label has a class of its own name
        other = frame.columns.drop(labels)[0]
        is_a_header &= (as_text(frame[other]) == other).to_numpy()

    skipped = 0
    if is_unlabelled.any() or is_a_header.any():
        skipped = int((frame[is_unlabelled].apply(as_text).count(axis=1) > 1).sum())
        frame = frame[~(is_unlabelled | is_a_header)].reset_index(drop=True)
    if frame.empty:
        raise InputError(f"no row has a value for {labels[0]!r}")
    first_cell = str(frame.iloc[-1, 0]).strip()
    if _TOTALS.fullmatch(first_cell) and (frame.iloc[:, 0] == frame.iloc[-1, 0]).sum() == 1:
        raise InputError(f"its last row, {first_cell!r}, looks like no sample: delete it")
    return frame, skipped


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


def _labels(cells: pd.DataFrame, decimal: str | None, dataset: Dataset) -> Array:
    if dataset.task == "regression" or cells.shape[1] > 1:
        columns = [values_of(cells[name], decimal, may_be_text=False) for name in cells.columns]
        return np.stack(columns, axis=1)
    text = as_text(cells.iloc[:, 0], missing=())
    distinct = pd.Series(text.cat.categories)
    are_codes = distinct.str.fullmatch(r"0\d+").any()  # 007 is no number
    if dataset.task == "classification":
        are_codes |= not distinct.str.fullmatch(r"-?\d+([.,]0+)?").all()
    if not are_codes and types.is_float_dtype(numbers := values_of(text, decimal)):
        return numbers.to_numpy()
    if not (dataset.keep and str(text.name) in dataset.keep):
        _check_spellings(distinct)
    return np.asarray(distinct.to_numpy(str)[text.cat.codes])


def _check_spellings(classes: pd.Series) -> None:
    """A slip in typing would make a class of its own. Short codes, such as a and A, may differ."""
    words = classes[classes.str.len() > 2]
    plain = words.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if plain.duplicated().any():
        first, second = words[plain == plain[plain.duplicated()].iloc[0]].iloc[:2]
        raise InputError(
            f"the labels {first!r} and {second!r} look like one class: spell them alike, or to "
            "keep them apart, list their column in dataset.keep"
        )
