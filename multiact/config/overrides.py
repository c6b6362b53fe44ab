"""Hydra's override grammar, in both directions."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from multiact.errors import InputError

MOST_RUNS = 1_000_000
_GROUPS = ("dataset", "architecture", "scheme", "training", "sweep")
_ALWAYS_TEXT = ("data_dir", "output_dir", "name")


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
            value = ",".join(map(written, [value] if Path(value).exists() else value.split(",")))
        elif not value.isascii():
            value = re.sub(r"[^,\[\]{}:]*[^\x00-\x7f][^,\[\]{}:]*", lambda m: written(m[0]), value)
    is_setting = key not in _GROUPS and not key.startswith(("+", "hydra")) and "/" not in key
    return f"{'++' if is_setting else ''}{key}={value}"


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
    return [Override._convert_value(value) for value in values]
