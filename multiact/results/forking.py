"""Drawing figures on all cores. Forked processes have the results already, and start at once."""

import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from multiact.spec import machine

Result = TypeVar("Result")
_MOST_PROCESSES = 8
_calls: Sequence[Callable[[], Any]] = ()  # in a forked process


def side_by_side(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    processes = min(machine.cores(), len(calls), _MOST_PROCESSES)
    if sys.platform != "linux" or processes < 2:  # elsewhere, forking is not safe
        return [call() for call in calls]
    with warnings.catch_warnings(action="ignore"):  # of threads, though the children need none
        pool = multiprocessing.get_context("fork").Pool(processes, _adopt, (calls,))
    with pool:
        return pool.map(_call, range(len(calls)), chunksize=1)


def _adopt(calls: Sequence[Callable[[], Any]]) -> None:
    global _calls
    _calls = calls
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us, by SIGTERM
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _call(index: int) -> Any:
    return _calls[index]()
