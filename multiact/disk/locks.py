"""Locks that die with their process."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, SoftFileLock, Timeout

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
    path = folder / f".{uuid4().hex}.lock"
    try:
        with FileLock(path, blocking=False) as lock:
            works = not isinstance(lock, SoftFileLock)
    except (OSError, NotImplementedError):
        path.touch()  # if this fails too, then the folder is the trouble, and the error says so
        works = False
    finally:
        path.unlink(missing_ok=True)
    if not works:
        raise StoreError(f"the file system of {folder} cannot lock files: choose another folder")
