"""Picking runs by their settings, for `--where`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multiact.errors import InputError, unknown
from multiact.results.cells import flattened
from multiact.runs.sweeps import Listing

# A comma inside brackets belongs to a list or a formula.
_VALUE = re.compile(r"(?:[^,\[(]|\[[^\]]*\]|\([^)]*\))+")


def matching(listings: Sequence[Listing], conditions: Sequence[str]) -> list[Listing]:
    """Each condition is `key=value`, or `key=value,value` for either."""
    kept = list(listings)
    keys = (
        {"seed", *(key for each in listings for key in flattened(each.settings))}
        if conditions
        else set()
    )
    for condition in conditions:
        key, equals, text = condition.partition("=")
        if not equals:
            raise InputError(f"--where takes key=value, not {condition!r}")
        if key not in keys:
            raise unknown("setting", key, keys)
        wanted = [text, *_VALUE.findall(text)]
        present = {str(value) for each in kept for value in _values(each, key).values()}
        kept = [
            replace(each, seeds=seeds)
            for each in kept
            if (
                seeds := [
                    s for s, value in _values(each, key).items() if is_value(key, value, wanted)
                ]
            )
        ]
        if not kept:
            raise InputError(
                f"no run has {condition}. There are: {', '.join(sorted(present)[:20])}"
            )
    return kept


def _values(listing: Listing, key: str) -> dict[int, object]:
    """By seed."""
    if key == "seed":
        return {seed: seed for seed in listing.seeds}
    return dict.fromkeys(listing.seeds, flattened(listing.settings).get(key))


def is_value(key: str, value: object, wanted: Sequence[str]) -> bool:
    texts = [text.strip().strip("'\"") for text in wanted]
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value] in map(str.lower, texts)
    if isinstance(value, int | float):
        return any(_number(text) == value for text in texts)
    if key == "dataset.path":
        return any(str(value).endswith(f"/{Path(text)}") or value == text for text in texts)
    return str(value).replace(" ", "") in (text.replace(" ", "") for text in texts)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
