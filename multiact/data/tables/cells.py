"""What the cells of a column mean: numbers as people write them, dates, text, or nothing."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from pandas.api import types

from multiact.errors import InputError
from multiact.tasks.task import Array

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
    """Categorical text. Whole numbers and truth values are spelt alike, whatever their type."""
    places, distinct = _distinct_texts(column, missing)
    merged, categories = pd.factorize(distinct)
    codes = np.append(merged, -1).astype(np.min_scalar_type(-1 - len(merged)))[places]
    return pd.Series(pd.Categorical.from_codes(codes, categories), column.index, name=column.name)


def values_of(
    column: pd.Series, decimal: str | None, missing: Sequence[str] = (), may_be_text: bool = True
) -> pd.Series:
    """Floats, if the cells are numbers or dates, and else categorical text. NaN is missing."""
    if types.is_datetime64_any_dtype(column):
        return _seconds(column)
    if types.is_numeric_dtype(column) and not types.is_bool_dtype(column):
        return _without(column.astype("float64"), missing)

    text = as_text(column, [*MISSING, *missing])
    distinct = pd.Series(text.cat.categories, name=column.name)
    if may_be_text and len(distinct) and not distinct.str.contains(r"\d").any():
        return text
    numbers = _as_dates(distinct)
    if numbers is None:
        numbers = _as_numbers(distinct, decimal, may_be_text)
    if numbers is None:
        return text
    by_row = np.append(_without(numbers, missing), np.nan)[text.cat.codes]
    return pd.Series(by_row, column.index, name=column.name)


def spelt_nearly_alike(names: pd.Series) -> list[str]:
    """Two of these different names that look like one. Short codes, such as a and A, do not."""
    words = names[names.str.len() > 2]
    plain = words.str.normalize("NFKC").str.casefold().str.rstrip(".")
    repeated = plain[plain.duplicated()]
    return list(words[plain == repeated.iloc[0]].iloc[:2]) if len(repeated) else []


def _distinct_texts(column: pd.Series, missing: Iterable[str]) -> tuple[Array, pd.Series]:
    """Each different cell is read once. Its place is −1 where a row has none."""
    if isinstance(column.dtype, pd.CategoricalDtype) and _uses_every_category(column):
        places, cells = column.cat.codes.to_numpy(), pd.Series(column.cat.categories)
    else:
        places, found = pd.factorize(column.astype("str") if column.dtype == object else column)
        cells = pd.Series(np.asarray(found) if isinstance(found, pd.CategoricalIndex) else found)
    text = cells.astype("str").str.strip().str.normalize("NFC")
    if types.is_float_dtype(cells):
        text = text.str.removesuffix(".0")
    text = text.mask(text.isin(list(missing)))
    is_a_flag = text.dropna().str.lower().isin(["true", "false"]).all()
    return places, text.str.capitalize() if is_a_flag else text


def _uses_every_category(column: pd.Series) -> bool:
    """As a few of its rows may show."""
    return bool(column.head(1000).nunique() == len(column.cat.categories))


def _without(numbers: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The user may have a number, such as −999, stand for a missing value."""
    if not missing:
        return numbers
    return numbers.mask(numbers.isin(pd.to_numeric(pd.Series(missing), errors="coerce")))


def _as_numbers(cells: pd.Series, decimal: str | None, may_be_text: bool) -> pd.Series | None:
    bare = _undecorated(cells)
    fits = {mark: bare.str.fullmatch(pattern) for mark, pattern in _NUMBERS.items()}
    readings = {mark: _read(bare, mark) for mark in fits if fits[mark].all()}
    if decimal in readings:
        return readings[decimal]
    if len(readings) == 2 and not readings["."].equals(readings[","]):
        example = cells[readings["."] != readings[","]].iloc[0]
        raise InputError(
            f"{example!r} in column {cells.name!r} could have a decimal mark or a thousands "
            "separator: set dataset.decimal=point or dataset.decimal=comma"
        )
    if readings:
        return next(iter(readings.values()))

    is_number = max(fits.values(), key=lambda each: int(each.sum()))
    is_mostly_numbers = is_number.sum() >= max(_FEWEST_NUMBERS, len(cells) / 2)
    if is_mostly_numbers or not may_be_text:
        stray = cells[~is_number].iloc[0]
        advice = ", or see dataset.missing and dataset.categorical" if may_be_text else ""
        raise InputError(
            f"column {cells.name!r} should hold numbers, but has {stray!r}: correct that{advice}"
        )
    return None


def _undecorated(cells: pd.Series) -> pd.Series:
    bare = cells.str.replace(_DECORATION, "", regex=True).str.replace("−", "-")
    return bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # as accountants write it


def _read(bare: pd.Series, decimal: str) -> pd.Series:
    ungrouped = bare.str.replace("." if decimal == "," else ",", "")
    return ungrouped.str.replace(",", ".").astype("float64")


def _as_dates(cells: pd.Series) -> pd.Series | None:
    if cells.empty:
        return None
    if cells.str.fullmatch(f"(?:{_YEAR_FIRST}|{_MONTH_BY_NAME})").all():
        dates = pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
        return _seconds(dates) if not dates.hasnans else None
    if not cells.str.fullmatch(_DAY_AND_MONTH).all():
        return None
    first, second = (cells.str.extract(r"(\d+)\D(\d+)")[part].astype(int).max() for part in (0, 1))
    if (first > 12) == (second > 12):
        raise InputError(
            f"{cells.iloc[0]!r} in column {cells.name!r} could start with the day or the month: "
            "write dates as 2024-12-31, or list the column in dataset.drop"
        )
    dates = pd.to_datetime(cells, format="mixed", dayfirst=first > 12, utc=True, errors="coerce")
    return _seconds(dates) if not dates.hasnans else None


def _seconds(dates: pd.Series) -> pd.Series:
    since_1970 = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC")
    return since_1970.dt.total_seconds().astype(np.float64)
