"""A worker process, as its parent sees it."""

import logging
import os
import signal
from contextlib import suppress
from multiprocessing.util import Finalize
from typing import Any

from joblib.externals.loky.backend import get_context

from multiact.worker.messages import Request
from multiact.worker.serving import serve

_DEFAULTS = {
    # Otherwise glibc hands large buffers back to the kernel, and faults them in again at each step.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",  # a worker ends abruptly, and what a user's model prints must show
    # On a busy machine, threads that spin for long starve the very thread that they wait for.
    "GOMP_SPINCOUNT": "20000",
}
_WITHOUT_TF32 = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0", "NVIDIA_TF32_OVERRIDE": "0"}


def worker_environment() -> dict[str, str]:
    return _DEFAULTS | dict(os.environ) | _WITHOUT_TF32


class Worker:
    def __init__(self) -> None:
        # Unlike multiprocessing, loky starts a process without running the main script again.
        context = get_context("loky")
        self.connection, their_connection = context.Pipe()
        their_lifeline, self.lifeline = context.Pipe(duplex=False)
        theirs = their_connection, their_lifeline
        self.process = context.Process(target=serve, args=theirs, env=worker_environment())
        # Ctrl-C is the parent's to handle, and a child inherits this from its first instruction.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        for end in theirs:
            end.close()
        # At its exit Python waits for its children, so they must hear of that exit first.
        Finalize(self.process, self.lifeline.close, exitpriority=0)

    @property
    def is_alive(self) -> bool:
        return bool(self.process.is_alive())

    @property
    def cause_of_death(self) -> str:
        code = self.process.exitcode
        return (
            f"A worker died with exit code {code}{' (out of memory?)' if self.was_killed else ''}"
        )

    @property
    def was_killed(self) -> bool:
        return bool(self.process.exitcode == -9)

    def send(self, request: Request) -> None:
        with suppress(ConnectionError):  # `receive` reports the death
            self.connection.send(request)

    def receive(self) -> Any:
        """The next message, or None if the worker has died."""
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            return None
        if isinstance(message, Exception):
            raise message
        if isinstance(message, logging.LogRecord):
            logging.getLogger(message.name).handle(message)
        return message

    def ask_to_stop(self) -> None:
        with suppress(OSError):
            self.lifeline.send("stop")

    def kill(self) -> None:
        if self.is_alive:
            os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self.process.join()
        self.connection.close()
        self.lifeline.close()
