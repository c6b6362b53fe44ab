"""What both commands show of logs and errors, and their exit status."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import cast

from multiact.errors import InputError, RunFailed, StoreError


@contextmanager
def as_command() -> Iterator[None]:
    logger = logging.getLogger("multiact")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="replace")  # not every pipe takes ▲
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
