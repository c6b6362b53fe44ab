"""A table's labels: which rows have one, and whether they are numbers or names."""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.data.samples import Array
from multiact.data.tables.cells import MISSING, as_text, spelt_nearly_alike, values_of
from multiact.errors import InputError
from multiact.spec.run import Dataset

_NEVER_CLASSES = [mark for mark in MISSING if mark in ("", "?") or mark.startswith("#")]
_A_NUMBER = r"(?!0\d)\W*\d[\d\W]*([eE][-+]?\d+)?"  # with any signs, but not a code such as 007
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


def labelled_rows(
    frame: pd.DataFrame, labels: list[str], dataset: Dataset
) -> tuple[pd.DataFrame, int]:
    """And how many others there are, not counting empty rows and repeated headers."""
    is_unlabelled, is_a_header = np.zeros((2, len(frame)), bool)
    for name in labels:
        if types.is_float_dtype(frame[name]):
            is_unlabelled |= values_of(frame[name], None, dataset.missing or ()).isna().to_numpy()
            continue
        text = as_text(frame[name], [*_NEVER_CLASSES, *(dataset.missing or ())])
        words = pd.Series(text.cat.categories)
        others = words[~words.isin([*MISSING, name])]
        # Among words, "None" or "NA" can be a class. Among numbers it marks a gap.
        if len(others) and others.str.fullmatch(_A_NUMBER).all():
            is_unlabelled |= text.isin(MISSING).to_numpy()
        is_unlabelled |= text.isna().to_numpy()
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


def stacked(training: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Labels that are not numbers in both files become text."""
    parts = [training, test]
    if not all(types.is_float_dtype(kind) for part in parts for kind in part.dtypes):
        parts = [part.apply(as_text, missing=()).astype("str") for part in parts]
    return pd.concat(parts, ignore_index=True)


def labels_of(cells: pd.DataFrame, decimal: str | None, dataset: Dataset) -> Array:
    are_numbers = types.is_float_dtype(cells.iloc[:, 0]) and dataset.task is None
    if are_numbers or dataset.task == "regression" or cells.shape[1] > 1:
        columns = [values_of(cells[name], decimal, may_be_text=False) for name in cells.columns]
        return np.stack(columns, axis=1)
    text = as_text(cells.iloc[:, 0], missing=())
    distinct = pd.Series(text.cat.categories)
    are_codes = distinct.str.fullmatch(r"0\d+").any()  # 007 is no number
    if dataset.task == "classification":
        are_codes |= not distinct.str.fullmatch(r"-?\d+([.,]0+)?").all()
    are_codes |= distinct.isin(MISSING).any()
    if not are_codes and types.is_float_dtype(numbers := values_of(text, decimal)):
        return numbers.to_numpy()
    if not (dataset.keep and str(text.name) in dataset.keep):
        _check_spellings(distinct)
    return np.asarray(distinct.to_numpy(str)[text.cat.codes])


def _check_spellings(classes: pd.Series) -> None:
    """A slip in typing would make a class of its own."""
    if pair := spelt_nearly_alike(classes):
        first, second = pair
        raise InputError(
            f"the labels {first!r} and {second!r} look like one class: spell them alike, or to "
            "keep them apart, list their column in dataset.keep"
        )
