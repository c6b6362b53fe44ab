"""Running calls side by side, for the cores that a small sweep leaves idle."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import torch

Call = Callable[[], object]
# Handing work to a thread takes about as long as a tenth of this.
_MULTIPLICATIONS_PER_THREAD = 20_000_000
_threads = 1


def set_threads(count: int) -> None:
    """For calls that are bound from now on. Results do not depend on it."""
    global _threads
    _threads = count


def threads_for(multiplications: int) -> int:
    return max(1, min(_threads, multiplications // _MULTIPLICATIONS_PER_THREAD))


def together(calls: Sequence[Call]) -> Call:
    """The calls must not depend on each other. Kernels release the interpreter lock."""
    return calls[0] if len(calls) == 1 else partial(_run, _pool(_threads - 1), calls)


def _run(pool: ThreadPoolExecutor, calls: Sequence[Call]) -> None:
    others = [pool.submit(call) for call in calls[1:]]
    calls[0]()
    for other in others:
        other.result()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    # The handling of denormals is set for each thread, and must be the same in all.
    return ThreadPoolExecutor(size, initializer=torch.set_flush_denormal, initargs=(True,))
