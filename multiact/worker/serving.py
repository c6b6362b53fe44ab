"""A worker's life: answer requests until told to stop, or until the parent is gone."""

import gc
import logging
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace

from multiact.errors import InputError, StoreError
from multiact.worker.messages import (
    Answer,
    Event,
    Fault,
    IdentifyRequest,
    MarksRequest,
    PlanRequest,
    Request,
    TrainRequest,
)


def serve(connection: Connection, lifeline: Connection) -> None:
    """A message on `lifeline` says to stop. It closes when the parent dies."""
    stop, is_training = threading.Event(), threading.Event()
    # A terminal or Slurm signals all of a job's processes, and the parent decides for them.
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    threading.Thread(target=_watch, args=(lifeline, stop, is_training), daemon=True).start()
    logger = logging.getLogger("multiact")
    logger.setLevel(logging.INFO)
    logger.addHandler(QueueHandler(SimpleNamespace(put_nowait=connection.send)))

    gc.disable()  # importing makes a million objects and no garbage
    from multiact.worker.trainer import Stopped

    gc.freeze()
    gc.enable()

    with suppress(Stopped, EOFError, ConnectionError):
        while not stop.is_set():
            request = connection.recv()
            if isinstance(request, TrainRequest):
                is_training.set()
            reply = answer(request, connection.send, stop)
            is_training.clear()
            connection.send(reply)
    os._exit(0)  # nothing is left to write, and PyTorch is slow to unload


def answer(
    request: Request, report: Callable[[Event], None], stop: threading.Event
) -> Answer | InputError | StoreError:
    from multiact.identity.fingerprints import identified
    from multiact.worker.marking import mark_of
    from multiact.worker.planning import plan

    try:
        if isinstance(request, IdentifyRequest):
            return Answer(identified(*request))
        if isinstance(request, MarksRequest):
            return Answer(list(map(mark_of, request.formulas)))
        if isinstance(request, PlanRequest):
            return Answer(plan(*request))
        return Answer(_trained(request, report, stop))
    except InputError as error:
        return InputError(str(error))  # as the plain class, which can be pickled
    except StoreError as error:
        return error


def _trained(
    request: TrainRequest, report: Callable[[Event], None], stop: threading.Event
) -> bool | Fault:
    import torch

    from multiact.engines.cuda_graph import CaptureFailed
    from multiact.engines.self_check import Mismatch
    from multiact.worker.trainer import Trainer

    try:
        return Trainer(request, report, stop).train()
    except StoreError:
        raise
    except InputError as error:
        fault = Fault("input", str(error))
    except Mismatch as error:
        fault = Fault("mismatch", str(error))
    except CaptureFailed as error:
        fault = Fault("capture", f"capturing a CUDA graph failed: {error}")
    except Exception as error:
        # PyTorch reports a lack of host memory as a plain RuntimeError.
        lacks_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        lacks_memory |= "can't allocate memory" in str(error)
        headline = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
        text = traceback.format_exc()
        text += "" if text.strip().endswith(headline) else headline
        fault = Fault("memory" if lacks_memory else "error", text)
    if fault.cause in ("memory", "mismatch"):
        gc.collect()
        torch.cuda.empty_cache()
    return fault


def _watch(lifeline: Connection, stop: threading.Event, is_training: threading.Event) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv()
        stop.set()
        if is_training.is_set():  # only training has something to save
            lifeline.recv()
    os._exit(0)
