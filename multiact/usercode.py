"""The user's own code: importing it by path, and noticing when it has changed."""

import ast
import hashlib
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from multiact.errors import InputError
from multiact.spec.base import digest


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


@cache
def code_fingerprint(*paths: str) -> str:
    """Local files by content, with all the local files they import; packages by version."""
    found: dict[str, str] = {}
    waiting = [path.replace(":", ".") for path in paths]
    while waiting:
        for module, file in _files_along(waiting.pop()):
            if module in found:
                continue
            if {"site-packages", "dist-packages"} & set(file.parts) or file.suffix != ".py":
                found[module] = _version(module)
            else:
                source = file.read_bytes()
                found[module] = hashlib.sha256(source).hexdigest()
                waiting += _imports(source, file, module)
    return digest(found)


def _files_along(name: str) -> Iterator[tuple[str, Path]]:
    """The file of each module in a dotted name, found without running any of them."""
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names and not Path(f"{parts[0]}.py").exists():
        return
    if parts[0] == "multiact":  # SEMANTICS stands for our own code
        return
    folders = [*sys.path, str(Path.cwd())]
    for depth, part in enumerate(parts, 1):
        spec = PathFinder.find_spec(part, folders)
        if spec is None and depth == 1:  # editable installs come through finders of their own
            spec = next(filter(None, (each.find_spec(part, None) for each in sys.meta_path)), None)
        if spec is None:
            return
        if spec.origin and spec.has_location:
            yield ".".join(parts[:depth]), Path(spec.origin)
        folders = list(spec.submodule_search_locations or [])


def _imports(source: bytes, file: Path, module: str) -> Iterator[str]:
    try:
        tree = ast.parse(source, file)
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}") from error
    package = module.split(".") + ([""] if file.stem == "__init__" else [])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: -node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*parent, node.module, alias.name]))


_distributions = cache(metadata.packages_distributions)


def _version(module: str) -> str:
    names = _distributions().get(module.partition(".")[0], [])
    return " ".join(sorted({metadata.version(name) for name in names}))
