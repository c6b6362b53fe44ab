"""Locks that die with their process."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from multiact.disk.writing import writing
from multiact.errors import StoreError


@contextmanager
def locked(folder: Path, names: Iterable[str], wait: bool = True) -> Iterator[bool]:
    """Whether all the locks are ours, which they always are if we `wait`."""
    are_ours = False
    with ExitStack() as held:
        with writing(folder), suppress(Timeout):
            folder.mkdir(parents=True, exist_ok=True)
            _check_locking_works(folder)
            for name in sorted(names):  # one order for all, so no two wait for each other
                held.enter_context(FileLock(folder / f"{name}.lock", blocking=wait))
            are_ours = True
        yield are_ours


@cache
def _check_locking_works(folder: Path) -> None:
    """Without it, filelock waits for ever, or takes a lock that outlives a crash."""
    if sys.platform == "win32":
        return
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            message = f"the file system of {folder} cannot lock files: choose another folder"
            raise StoreError(message) from None
