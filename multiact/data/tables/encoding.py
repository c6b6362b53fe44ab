"""From a table's values to a model's inputs, by what the training rows show."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.data.samples import Array
from multiact.data.tables.cells import MISSING, as_text, values_of
from multiact.data.tables.files import check_cells, column_names
from multiact.errors import InputError

MOST_CATEGORIES = 1000
_FEWEST_ROWS_TO_JUDGE = 20
_ROWS_FOR_A_FIRST_LOOK = 2000
_NAME_OF_AN_ID = re.compile(r"(?i:(.*[\W_])?(id|index|idx|uuid)|unnamed: \d+|#)|.*[a-z](Id|ID)")


@dataclass(frozen=True)
class Column:
    """A number is one feature, and a category one each. One more marks a missing value."""

    name: str
    has_gaps: bool
    categories: list[str] | None = None
    mean: float = 0.0
    spread: float = 1.0

    @property
    def width(self) -> int:
        return (1 if self.categories is None else len(self.categories)) + self.has_gaps

    def write(self, values: pd.Series, features: Array, standardised: bool) -> None:
        """Into `features`, which is zeros of [width, rows]."""
        is_missing = values.isna().to_numpy()
        if self.has_gaps:
            features[-1] = is_missing
        if self.categories is None:
            numbers = values.to_numpy(np.float64)
            if np.isinf(numbers).any():
                raise InputError(f"column {self.name!r} holds an infinite number")
            features[0] = (numbers - self.mean) / self.spread if standardised else numbers
            features[0, is_missing] = 0 if standardised else self.mean
        else:
            places = pd.Index(self.categories, dtype="str").get_indexer(pd.Index(values))
            (rows,) = np.nonzero(places >= 0)  # a category that training never saw sets nothing
            features[places[rows], rows] = 1


@dataclass(frozen=True)
class Encoding:
    columns: list[Column]
    constant: list[str]  # these columns are left out,
    suspects: dict[str, str]  # and so are these, each for its reason
    standardised: bool
    missing: list[str]  # the user's own marks for a missing value

    @classmethod
    def fitted_to(
        cls,
        training: pd.DataFrame,
        targets: Array,
        vouched_for: Collection[str],
        standardised: bool,
        missing: Collection[str],
    ) -> Self:
        constant = [name for name in training.columns if _is_constant(training[name])]
        varying = training.columns.drop(constant)
        if varying.empty:
            raise InputError("no column beside the label has two different values")
        suspects = {}
        # A column that is the only one is what the user wants to learn from, whatever it is.
        if len(varying) > 1 and len(training) >= _FEWEST_ROWS_TO_JUDGE:
            for name in varying.drop(list(vouched_for), errors="ignore"):
                if reason := _reason_to_leave_out(training[name], targets):
                    suspects[name] = reason
        if len(suspects) == len(varying):
            reasons = ", ".join(f"{name!r} {reason}" for name, reason in suspects.items())
            raise InputError(f"no column is left to learn from: {reasons}. See dataset.keep")
        columns = [_column(training[name]) for name in varying if name not in suspects]
        return cls(columns, constant, suspects, standardised, list(missing))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), columns=[Column(**each) for each in stored["columns"]])

    def as_stored(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def features_of(self, table: pd.DataFrame) -> Array:
        check_cells(len(table), self.width)
        features, start = np.zeros((self.width, len(table)), np.float32), 0
        for column in self.columns:
            own = features[start : start + column.width]
            column.write(table[column.name], own, self.standardised)
            start += column.width
        return np.ascontiguousarray(features.T)

    def features_of_raw(self, frame: pd.DataFrame) -> Array:
        """For a frame as the user has read it. Other columns, and their order, do not matter."""
        frame = frame.set_axis(column_names(list(frame.columns)), axis=1).reset_index(drop=True)
        values = {}
        for column in self.columns:
            if column.name not in frame:
                raise InputError(f"the model needs the column {column.name!r}")
            cells = frame[column.name]
            if column.categories is None:
                values[column.name] = values_of(cells, ".", self.missing, may_be_text=False)
            else:
                values[column.name] = as_text(cells, [*MISSING, *self.missing])
        return self.features_of(pd.DataFrame(values))


def _column(values: pd.Series) -> Column:
    name, has_gaps = str(values.name), bool(values.hasnans)
    if types.is_float_dtype(values):
        numbers = (values.dropna() if has_gaps else values).to_numpy()
        with np.errstate(invalid="ignore"):  # an infinite number is named when it is encoded
            return Column(name, has_gaps, None, float(numbers.mean()), float(numbers.std()) or 1.0)
    categories = values.dropna().unique()
    if len(categories) > MOST_CATEGORIES:
        raise InputError(
            f"column {name!r} has {len(categories):,} categories, and the limit is "
            f"{MOST_CATEGORIES:,}: list it in dataset.drop"
        )
    return Column(name, has_gaps, sorted(categories))


def _is_constant(values: pd.Series) -> bool:
    return all(rows.nunique(dropna=False) < 2 for rows in (values.head(100), values))


def _reason_to_leave_out(values: pd.Series, targets: Array) -> str | None:
    """Either would let a model score well without learning anything of use."""
    # Nearly every column is cleared by a few of its rows.
    looks = slice(None, None, 1 + len(values) // _ROWS_FOR_A_FIRST_LOOK), slice(None)
    if all(_is_a_copy(values.iloc[rows], targets[rows]) for rows in looks):
        return "is a copy of the label"
    if all(_is_an_id(values.iloc[rows], len(values)) for rows in looks):
        return "looks like an id"
    return None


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
