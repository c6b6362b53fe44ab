"""What all commands show of logs and errors, and their exit status."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import TextIO, cast

from multiact.errors import InputError, RunFailed, StoreError

# A large sweep makes millions of objects that all live on, so looking for garbage often is a waste.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def as_command() -> Iterator[None]:
    logger = show_log("multiact")
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="replace")  # not every pipe takes ▲
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    except InputError as error:
        logger.error("error: %s", error)
        sys.exit(2)
    except (RunFailed, StoreError, ChildProcessError) as error:
        logger.error("error: %s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        logger.error("Stopped. The same command goes on from here.")
        sys.exit(130)
    except BrokenPipeError:  # Hydra was printing its help
        _abandon(sys.stdout)


def show_log(name: str) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    return logger


def show(text: str, stream: TextIO | None = None, end: str = "\n") -> None:
    """A reader that has left, as `head` does, changes neither the work nor the exit status."""
    try:
        print(text, file=stream, end=end, flush=True)
    except BrokenPipeError:
        _abandon(stream or sys.stdout)


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        show(self.format(record), self.stream)


def _abandon(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
