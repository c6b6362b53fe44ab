"""Worker processes. The parent imports no torch: it asks a worker to plan, then hands out packs."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace
from typing import Any, NamedTuple

from multiact.errors import InputError, StoreError
from multiact.launch.packs import Pack
from multiact.spec.options import Options
from multiact.spec.run import Run

ENVIRONMENT = {
    # Otherwise glibc hands large buffers back to the kernel, and faults them in again at each step.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",  # a worker ends abruptly, and what a user's model prints must show
    # On a busy machine, threads that spin for long starve the very thread that they wait for.
    "GOMP_SPINCOUNT": "20000",
}


class PlanRequest(NamedTuple):
    runs: Sequence[Run]
    pending: set[str]


class TrainRequest(NamedTuple):
    pack: Pack
    device: str
    wait: bool


class Answer(NamedTuple):
    value: Any


class Worker:
    def __init__(self, options: Options) -> None:
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, options))
        # Ctrl-C is the parent's to handle, and a child inherits this from its first instruction.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()

    def send(self, request: PlanRequest | TrainRequest) -> None:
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


def _serve(connection: Connection, options: Options) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logger = logging.getLogger("multiact")
    logger.setLevel(logging.INFO)
    logger.addHandler(QueueHandler(SimpleNamespace(put_nowait=connection.send)))

    gc.disable()  # importing makes a million objects and no garbage
    from multiact.launch.planning import plan
    from multiact.launch.trainer import Trainer

    gc.freeze()
    gc.enable()

    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        while not stop.is_set():
            request = connection.recv()
            try:
                if isinstance(request, PlanRequest):
                    connection.send(Answer(plan(*request, options)))
                else:
                    # Only training has something to save: at other times the signal just kills.
                    signal.signal(signal.SIGTERM, lambda *_: stop.set())
                    trainer = Trainer(options, request.device, connection.send, stop)
                    claimed = trainer.train(request.pack, request.wait)
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)
                    connection.send(Answer(claimed))
            except (InputError, StoreError) as error:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                kind = InputError if isinstance(error, InputError) else StoreError
                connection.send(kind(str(error)))
    os._exit(0)  # nothing is left to write, and PyTorch is slow to unload


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
