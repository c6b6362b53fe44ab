"""Importing and building the user's own code, as a config names it."""

import pkgutil
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from multiact.errors import InputError


def imported(path: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # a file in the working folder counts, as it does for `python`
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise InputError(f"cannot import {path}: {type(error).__name__}: {error}") from error


def instantiated(value: Any) -> Any:
    """Arguments, with each nested `_target_` built as Hydra builds it."""
    if isinstance(value, list):
        return [instantiated(item) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {key: instantiated(item) for key, item in value.items()}
    if "_target_" not in arguments:
        return arguments
    factory, later = imported(arguments.pop("_target_")), arguments.pop("_partial_", False)
    return partial(factory, **arguments) if later else factory(**arguments)


def nested_targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_target_" in value:
        yield value["_target_"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from nested_targets(item)
