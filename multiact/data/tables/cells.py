"""What the cells of a column mean: numbers as people write them, dates, text, or nothing."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.errors import InputError

MISSING = frozenset(
    [
        "",
        "NA",
        "N/A",
        "n/a",
        "na",
        "n.a.",
        "NaN",
        "nan",
        "NAN",
        "-nan",
        "<NA>",
        "NaT",
        "NULL",
        "null",
        "None",
        "?",
        "-",
        "--",
        "–",
        "—",
        ".",
        "#N/A",
        "#NA",
        "#DIV/0!",
        "#VALUE!",
        "#NUM!",
        "#NULL!",
        "#REF!",
    ]
)
_FEWEST_NUMBERS = 10  # with fewer, a column such as 1, 2, 3, "more" is one of categories
_DECORATION = "[\\s'’$€£¥%\u00a0\u202f]"  # noqa: RUF001
_DAY_AND_MONTH = r"\d{1,2}[./-]\d{1,2}[./-]\d{2,4}( .*)?"
_YEAR_FIRST = r"\d{4}[./-]\d{1,2}[./-]\d{1,2}([ T].*)?"
_MONTH_BY_NAME = r"(\d{1,2}[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d{1,2},? )\d{2,4}( .*)?"


def _number_pattern(decimal: str) -> str:
    point, grouping = re.escape(decimal), re.escape("." if decimal == "," else ",")
    whole = rf"\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+"
    return rf"[-+]?(({whole})({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"


_NUMBERS = {decimal: _number_pattern(decimal) for decimal in ".,"}


def decimal_mark_of(rows: Iterable[Sequence[str]], delimiter: str) -> str | None:
    """None if every number could be read either way, as 1.234 can, or if both ways occur."""
    if delimiter == ",":
        return "."
    cells = _undecorated(pd.Series(list(chain.from_iterable(rows)), dtype="str"))
    with_point, with_comma = (cells.str.fullmatch(_NUMBERS[mark]) for mark in ".,")
    needs_point, needs_comma = (with_point & ~with_comma).any(), (with_comma & ~with_point).any()
    if needs_point != needs_comma:
        return "." if needs_point else ","
    return None


def as_text(column: pd.Series, missing: Iterable[str] = MISSING) -> pd.Series:
    """Whole numbers and truth values are spelt alike, whichever program has typed them."""
    text = column.astype("str").str.strip()
    if types.is_float_dtype(column):
        text = text.str.removesuffix(".0")
    distinct = text.dropna().drop_duplicates()
    if (distinct.str.normalize("NFC") != distinct).any():
        text = text.str.normalize("NFC")
    if distinct.str.lower().isin(["true", "false"]).all():
        text = text.str.capitalize()
    return text.mask(text.isin(list(missing)))


def values_of(
    column: pd.Series, decimal: str | None, missing: Sequence[str] = (), may_be_text: bool = True
) -> pd.Series:
    """Floats, if the cells are numbers or dates, and else text. What is missing is NaN."""
    if types.is_datetime64_any_dtype(column):
        return _seconds(column)
    if types.is_numeric_dtype(column) and not types.is_bool_dtype(column):
        numbers = column.astype("float64")
        return _without(numbers, missing)

    # Each different cell is read once.
    positions, cells = pd.factorize(as_text(column, [*MISSING, *missing]), use_na_sentinel=False)
    distinct = pd.Series(cells, name=column.name)
    read = _as_dates(distinct)
    if read is None:
        read = _as_numbers(distinct, decimal, may_be_text)
    values = distinct if read is None else _without(read, missing)
    return pd.Series(values.array.take(positions), column.index, name=column.name)


def _without(numbers: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The user may have a number, such as −999, stand for a missing value."""
    if not missing:
        return numbers
    return numbers.mask(numbers.isin(pd.to_numeric(pd.Series(missing), errors="coerce")))


def _as_numbers(cells: pd.Series, decimal: str | None, may_be_text: bool) -> pd.Series | None:
    bare, present = _undecorated(cells), cells.notna()
    fits = {mark: bare.str.fullmatch(pattern) for mark, pattern in _NUMBERS.items()}
    readings = {mark: _read(bare, mark) for mark in fits if fits[mark][present].all()}
    if decimal in readings:
        return readings[decimal]
    if len(readings) == 2 and not readings["."].equals(readings[","]):
        example = cells[present & (readings["."] != readings[","])].iloc[0]
        raise InputError(
            f"{example!r} in column {cells.name!r} could have a decimal mark or a thousands "
            "separator: set dataset.decimal=point or dataset.decimal=comma"
        )
    if readings:
        return next(iter(readings.values()))

    is_number = max(fits.values(), key=lambda each: int(each.sum()))
    is_mostly_numbers = is_number.sum() >= max(_FEWEST_NUMBERS, present.sum() / 2)
    if is_mostly_numbers or not may_be_text:
        stray = cells[present & ~is_number].iloc[0]
        raise InputError(
            f"column {cells.name!r} should hold numbers, but has {stray!r}. Correct that, or list "
            "it in dataset.missing, or the column in dataset.categorical"
        )
    return None


def _undecorated(cells: pd.Series) -> pd.Series:
    bare = cells.str.replace(_DECORATION, "", regex=True).str.replace("−", "-")
    return bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # as accountants write it


def _read(bare: pd.Series, decimal: str) -> pd.Series:
    ungrouped = bare.str.replace("." if decimal == "," else ",", "")
    return ungrouped.str.replace(",", ".").astype("float64")


def _as_dates(cells: pd.Series) -> pd.Series | None:
    given = cells.dropna()
    if given.empty:
        return None
    if given.str.fullmatch(f"(?:{_YEAR_FIRST}|{_MONTH_BY_NAME})").all():
        dates = pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
        return _seconds(dates) if dates.count() == len(given) else None
    if not given.str.fullmatch(_DAY_AND_MONTH).all():
        return None
    first, second = (given.str.extract(r"(\d+)\D(\d+)")[part].astype(int).max() for part in (0, 1))
    if (first > 12) == (second > 12):
        raise InputError(
            f"{given.iloc[0]!r} in column {cells.name!r} could start with the day or the month: "
            "write dates as 2024-12-31, or list the column in dataset.drop"
        )
    dates = pd.to_datetime(cells, format="mixed", dayfirst=first > 12, utc=True, errors="coerce")
    return _seconds(dates) if dates.count() == len(given) else None


def _seconds(dates: pd.Series) -> pd.Series:
    since_1970 = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC")
    return since_1970.dt.total_seconds().astype(np.float64)
