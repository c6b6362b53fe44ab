"""From a table's values to a model's inputs, by what the training rows show."""

import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.data.samples import Array
from multiact.data.tables.cells import MISSING, as_text, values_of
from multiact.data.tables.columns import check_cells, column_names
from multiact.data.tables.screening import TrainingRows
from multiact.errors import InputError
from multiact.spec import machine

MOST_CATEGORIES = 1000
_FEATURES_IN_A_BLOCK = 2**21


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

    def numbers_of(self, values: pd.Series) -> Array:
        """The values, or for categories the feature that each row sets. NaN or −1 sets none."""
        if self.categories is None:
            return values.to_numpy(np.float64)
        known = {_as_retyped(name): place for place, name in enumerate(self.categories)}
        known |= {name: place for place, name in enumerate(self.categories)}
        places = [known.get(name, -1) for name in values.cat.categories]
        if_missing = len(self.categories) if self.has_gaps else -1
        return np.asarray(np.append(places, if_missing).astype(np.int16)[values.cat.codes])

    def write(self, numbers: Array, features: Array, standardised: bool) -> None:
        """Into `features`, which is [width, rows]."""
        if self.categories is not None:
            features[:] = numbers == np.arange(self.width, dtype=np.int16)[:, None]
            return
        with np.errstate(all="ignore"):
            features[0] = (numbers - self.mean) / self.spread if standardised else numbers
        features[1:] = 0
        if not np.isfinite(features[0]).all():
            if np.isinf(numbers).any() or np.isinf(features[0]).any():
                raise InputError(f"column {self.name!r} holds an infinite number")
            features[1:] = is_missing = np.isnan(numbers)
            features[0, is_missing] = 0 if standardised else self.mean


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
        table: pd.DataFrame,
        rows: Array,
        targets: Array,
        vouched_for: Collection[str],
        standardised: bool,
        missing: Collection[str],
    ) -> Self:
        """To these `rows` of the table, which have these `targets`."""
        training = TrainingRows(table, rows, targets)
        constant = [name for name in table.columns if training.is_constant(name)]
        varying = table.columns.drop(constant)
        if varying.empty:
            raise InputError("no column beside the label has two different values")
        suspects = {}
        # A column that is the only one is what the user wants to learn from, whatever it is.
        if len(varying) > 1:
            for name in varying.drop(list(vouched_for), errors="ignore"):
                if reason := training.reason_to_leave_out(name):
                    suspects[name] = reason
        if len(suspects) == len(varying):
            reasons = ", ".join(f"{name!r} {reason}" for name, reason in suspects.items())
            raise InputError(f"no column is left to learn from: {reasons}. See dataset.keep")
        used = [table[name] for name in varying if name not in suspects]
        with ThreadPoolExecutor(machine.cores()) as threads:
            columns = list(threads.map(lambda values: _column(values, rows), used))
        return cls(columns, constant, suspects, standardised, list(missing))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), columns=[Column(**each) for each in stored["columns"]])

    def as_stored(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def features_of(self, table: pd.DataFrame, rows: Array) -> Array:
        check_cells(len(table), self.width)
        features = np.empty((len(rows), self.width), np.float32)
        numbers = [column.numbers_of(table[column.name]) for column in self.columns]
        size = max(256, _FEATURES_IN_A_BLOCK // self.width)

        def fill(first: int) -> None:
            """A block of rows at a time, which is turned round while it is in the cache."""
            own = rows[first : first + size]
            block, start = np.empty((self.width, len(own)), np.float32), 0
            for column, each in zip(self.columns, numbers, strict=True):
                column.write(each[own], block[start : start + column.width], self.standardised)
                start += column.width
            features[first : first + size] = block.T

        with ThreadPoolExecutor(machine.cores()) as threads:
            list(threads.map(fill, range(0, len(rows), size)))
        return features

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
        return self.features_of(pd.DataFrame(values), np.arange(len(frame)))


def _as_retyped(category: str) -> str:
    """As it comes from a file whose reader could take the whole column for numbers or flags."""
    if category.lower() in ("true", "false"):
        return category.capitalize()
    return (category.lstrip("0") or "0") if category.isdigit() else category


def _column(values: pd.Series, rows: Array) -> Column:
    name = str(values.name)
    if types.is_float_dtype(values):
        numbers = values.to_numpy()[rows]
        with np.errstate(invalid="ignore"):  # an infinite number is named when it is encoded
            if has_gaps := bool(np.isnan(mean := numbers.mean())):
                numbers = numbers[~np.isnan(numbers)]
                mean = numbers.mean()
            numbers -= mean
            spread = math.sqrt(np.einsum("i,i", numbers, numbers) / len(numbers))
        return Column(name, has_gaps, None, float(mean), spread or 1.0)
    codes = values.cat.codes.to_numpy()[rows].astype(np.int32)
    counts = np.bincount(codes + 1, minlength=len(values.cat.categories) + 1)
    categories, has_gaps = values.cat.categories[counts[1:] > 0], bool(counts[0])
    if len(categories) > MOST_CATEGORIES:
        raise InputError(
            f"column {name!r} has {len(categories):,} categories, and the limit is "
            f"{MOST_CATEGORIES:,}: list it in dataset.drop"
        )
    return Column(name, has_gaps, sorted(categories))
