"""Columns that a model should not see: constants, ids, and copies of the label."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.data.samples import Array

_FEWEST_ROWS_TO_JUDGE = 20
_ROWS_FOR_A_FIRST_LOOK = 500
_NAME_OF_AN_ID = re.compile(r"(?i:(.*[\W_])?(id|index|idx|uuid)|unnamed: \d+|#)|.*[a-z](Id|ID)")


class TrainingRows:
    def __init__(self, table: pd.DataFrame, rows: Array, targets: Array) -> None:
        self.table, self.rows, self.targets = table, rows, targets
        few = slice(None, None, 1 + len(rows) // _ROWS_FOR_A_FIRST_LOOK)
        self.few_rows, self.few_targets = table.take(rows[few]), targets[few]

    def is_constant(self, name: str) -> bool:
        return all(values.nunique(dropna=False) < 2 for values, _ in self._looks(name))

    def reason_to_leave_out(self, name: str) -> str | None:
        """Either would let a model score well without learning anything of use."""
        if len(self.rows) < _FEWEST_ROWS_TO_JUDGE:
            return None
        if all(_is_a_copy(values, targets) for values, targets in self._looks(name)):
            return "is a copy of the label"
        if all(_is_an_id(values, len(self.rows)) for values, _ in self._looks(name)):
            return "looks like an id"
        return None

    def _looks(self, name: str) -> Iterator[tuple[pd.Series, Array]]:
        """Nearly every column is cleared by a few of its rows, so those come first."""
        yield self.few_rows[name], self.few_targets
        yield self.table[name].take(self.rows), self.targets


def _is_a_copy(values: pd.Series, targets: Array) -> bool:
    is_given = values.notna().to_numpy()
    if is_given.mean() < 0.9:
        return False
    values, targets = values[is_given], targets[is_given]
    if targets.ndim == 1:
        codes, distinct = pd.factorize(values)
        pairs = np.unique(codes + len(distinct) * targets)
        return len(pairs) == len(distinct) == len(np.unique(targets))
    if not types.is_float_dtype(values):
        return False
    with np.errstate(all="ignore"):
        correlations = np.corrcoef(values, targets, rowvar=False)[0, 1:]
    return bool((np.abs(correlations) > 1 - 1e-8).any())


def _is_an_id(values: pd.Series, rows: int) -> bool:
    values = values.dropna()
    if len(values) < _FEWEST_ROWS_TO_JUDGE:
        return False
    if not types.is_float_dtype(values):
        return values.nunique() >= 0.9 * len(values)
    if not (values == values.round()).all():
        return False
    if _NAME_OF_AN_ID.fullmatch(str(values.name)):
        return values.nunique() >= 0.9 * len(values)
    counts_the_rows = values.max() - values.min() < 2 * rows
    return bool(counts_the_rows and values.is_unique)
