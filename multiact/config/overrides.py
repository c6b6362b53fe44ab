"""Hydra's override grammar, in both directions."""

import os
import re
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from multiact.config.adapter.hydra_session import plain_value
from multiact.errors import InputError

MOST_RUNS = 1_000_000
_GROUPS = ("dataset", "architecture", "scheme", "training", "sweep")
_OTHER_VALUE = re.compile(r"true|false|null|[-+]?[\d.]+(e[-+]?\d+)?|\[.*\]|range\(.*\)", re.I)
_ALWAYS_TEXT = ("data_dir", "output_dir", "name", "baseline", "focus", "dataset.decimal")
_COLUMN_KEYS = [
    f"dataset.{key}" for key in ["label", "drop", "keep", "categorical", "missing", "sheet"]
]


def as_hydra_needs(override: str) -> str:
    """An override as it was typed, made fit for Hydra.

    Paths are quoted, since the grammar has no room for accents or brackets. Settings get `++`,
    which leaves it to our schema to judge the key: its messages name the valid ones.
    """
    key, equals, value = override.partition("=")
    if not equals or key.startswith("~"):
        return override
    if key.lstrip("+") in _GROUPS:
        key = key.lstrip("+")  # a habit from other Hydra programs, where groups have no default
        if value == "null":
            raise InputError(f"{key} cannot be null: name an option, or leave it out")
    if not value.startswith(("'", '"')) and value != "null":
        if key in _ALWAYS_TEXT:
            value = written(value)
        elif key.endswith(("path", ".root")) and key != "hydra.searchpath":
            items = [value] if os.path.exists(value) else _items(value)  # noqa: PTH110
            value = ",".join(_as_path(key, item) for item in items)
        elif key in _COLUMN_KEYS and not value.startswith(("$", "range(")):
            value = ",".join(map(_as_columns, _items(value)))
        elif key in ("search.start", "search.operations"):  # formulas, and symbols such as *
            items = _items(value[1:-1] if value.startswith("[") else value)
            value = (
                f"[{','.join(written(i.strip()) if _needs_quotes(i) else i for i in items if i)}]"
            )
        elif key == "scheme":
            value = ",".join(written(i) if _needs_quotes(i) else i for i in _items(value))
        elif not value.isascii():
            value = re.sub(r"[^,\[\]{}:]*[^\x00-\x7f][^,\[\]{}:]*", lambda m: written(m[0]), value)
    is_setting = key not in _GROUPS and not key.startswith(("+", "hydra")) and "/" not in key
    return f"{'++' if is_setting else ''}{key}={value}"


def _items(value: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    items, depth, quote = [""], 0, ""
    for character in value:
        if character in "'\"" and (character == quote or not items[-1].strip()):
            quote = "" if quote else character
        elif not quote:
            depth += (character in "([{") - (character in ")]}")
        if character == "," and depth <= 0 and not quote:
            items.append("")
        else:
            items[-1] += character
    return items


def _as_path(key: str, item: str) -> str:
    """Only our own key is sure to be a path. The user's `skip_path` may well be a flag."""
    is_other_value = _OTHER_VALUE.fullmatch(item) and not os.path.exists(item)  # noqa: PTH110
    return item if is_other_value and key != "dataset.path" else written(item)


def _as_columns(item: str) -> str:
    """Names of columns may hold any sign, and 007 must stay as it is."""
    item = item.strip()
    if item.startswith("[") and item.endswith("]"):
        return f"[{','.join(_as_columns(each) for each in _items(item[1:-1]) if each)}]"
    is_read_rightly = re.fullmatch(r"""['"].*|-?(0|[1-9]\d*)(\.\d*[1-9])?""", item)
    return item if is_read_rightly or item in ("true", "false") else written(item)


def _needs_quotes(scheme: str) -> bool:
    is_hydras_own = re.match(r"""\s*(['"]|\$\{|(glob|choice|sort|shuffle)\()""", scheme)
    return not is_hydras_own and not re.fullmatch(r"[\w.-]*", scheme, re.ASCII)


def written(value: object) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{written(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value)


def values_of(parser: OverridesParser, text: str) -> list[Any]:
    """The values that `key=...` stands for: one, or those of a sweep such as `range(5)`."""
    try:
        (override,) = parser.parse_overrides([text])
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise InputError(f"{text} is not a list of values: it needs an optimising sweeper")
        if not override.is_sweep_override():
            return [override.value()]
        values = list(islice(override.sweep_iterator(), MOST_RUNS + 1))
    except HydraException as error:
        raise InputError(f"cannot read {text}: {str(error).splitlines()[0]}") from None
    if len(values) > MOST_RUNS:
        raise InputError(f"{text.lstrip('+')} is over the limit of {MOST_RUNS:,} runs in a sweep")
    return [plain_value(value) for value in values]
