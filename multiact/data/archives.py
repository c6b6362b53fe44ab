"""An .npz file, under the names that people give its arrays. Imports no torch."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from multiact.data.samples import SPLIT_NAMES, Labelled, check_room, offsets_of
from multiact.errors import InputError

_ROLES = {"x": "x|images?|imgs?|inputs?|features?|data", "y": "y|labels?|targets?"}


def read_npz(path: Path) -> dict[str, Labelled]:
    """By split."""
    with _opened(path) as file:
        return {split: (file[x], file[y]) for split, (x, y) in _names(path, file.files).items()}


def is_as_in_version_0_1(path: Path) -> bool:
    """Which dropped every array but those of four names, and rounded inputs to float32 at once."""
    with _opened(path) as file:
        names = _names(path, file.files)
        used = {name.lower() for pair in names.values() for name in pair}
        is_known = used <= {"x", "y", "x_train", "y_train", "x_test", "y_test"}
        return is_known and offsets_of(file[names["train"][0]]) is None


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            assert file.zip is not None
            check_room(sum(each.file_size for each in file.zip.infolist()), f"{path}, unpacked,")
            yield file
    except InputError:
        raise
    except (OSError, BadZipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file: {error}") from error
    except ValueError as error:
        hint = "Python objects are never unpickled: save numbers, or strings with .astype(str)"
        raise InputError(f"{path}: {error}. {hint}") from error


def _names(path: Path, held: list[str]) -> dict[str, tuple[str, str]]:
    """Of the inputs and the labels of each split that the file has."""

    def named(split: str, role: str, pattern: str) -> str | None:
        matches = [name for name in held if re.fullmatch(pattern, name, re.IGNORECASE)]
        if plainest := [name for name in matches if name.lower() in (role, f"{role}_{split}")]:
            return plainest[0]
        if len(matches) > 1:
            raise InputError(f"{path}: {' or '.join(matches)} could be {role}_{split}: keep one")
        return matches[0] if matches else None

    names = {}
    for split, words in SPLIT_NAMES.items():
        x, y = (
            named(split, role, f"({kinds})[_ -]?({words})|({words})[_ -]?({kinds})")
            for role, kinds in _ROLES.items()
        )
        if split == "train" and not (x or y):
            x, y = (named(split, role, kinds) for role, kinds in _ROLES.items())
        if x and y:
            names[split] = x, y
        elif x or y or split == "train":
            missing = f"{'y' if x else 'x'}_{split}"
            raise InputError(f"{path} has no {missing}; it holds: {', '.join(held)}")
    return names
