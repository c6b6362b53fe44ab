"""Which code an import path stands for: local files by content, and packages by version."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from multiact.errors import InputError


@dataclass
class Code:
    marks: dict[str, str] = field(default_factory=dict)  # a hash or a version, by module
    files: dict[Path, str] = field(default_factory=dict)  # the hash of each local file

    def add_imports_of(self, paths: Iterable[str]) -> None:
        """Follow import statements from these import paths, without running any code."""
        waiting = [path.replace(":", ".") for path in paths]
        while waiting:
            for module, file in _files_along(waiting.pop()):
                if module in self.marks:
                    continue
                if is_local(file):
                    waiting += self._add(module, file)
                else:
                    self.marks[module] = _version(module)

    def add_files(self, files: Iterable[Path]) -> None:
        """For those that were run, though no import statement leads to them."""
        for file in sorted(files):
            if file.resolve() not in self.files:
                self.add_imports_of(self._add(f"{file.stem}/{content_hash(file)}", file))

    def _add(self, module: str, file: Path) -> list[str]:
        self.marks[module] = self.files[file.resolve()] = content_hash(file)
        return list(_imports(file.read_bytes(), file, module))


def is_local(file: Path) -> bool:
    return file.suffix == ".py" and not {"site-packages", "dist-packages"} & set(file.parts)


def content_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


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
