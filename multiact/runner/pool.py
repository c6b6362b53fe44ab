"""The worker processes of this machine. They keep their libraries and data between requests."""

import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from multiact.errors import InputError, StoreError
from multiact.runner.process import Worker
from multiact.runner.progress import Progress
from multiact.runner.recovery import Recovery, store_failure
from multiact.worker.messages import (
    Answer,
    Fault,
    IdentifyRequest,
    MarksRequest,
    Pack,
    Plan,
    PlanRequest,
    Saving,
    Stored,
    Terms,
    TrainRequest,
)

_SECONDS_TO_REACT = 3


class Pool:
    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}  # by position in a plan's devices
        self.recovery = Recovery()
        self.busy: dict[int, Pack] = {}
        self.saving: set[int] = set()
        self.queue: deque[Pack] = deque()
        self.deferred: set[str] = set()

    def start(self, count: int) -> None:
        """Ahead of need, since a worker takes seconds to import its libraries."""
        for slot in range(count):
            self._worker(slot)

    def ask(self, request: IdentifyRequest | MarksRequest | PlanRequest) -> Any:
        worker = self._worker(0)
        worker.send(request)
        while not isinstance(message := worker.receive(), Answer):
            if message is None:
                raise ChildProcessError(f"{worker.cause_of_death} while loading data and models")
        return message.value

    def train(self, plan: Plan, terms: Terms, progress: Progress) -> None:
        for slot in [slot for slot in self.workers if slot >= len(plan.devices)]:
            self.workers.pop(slot).kill()
        self.queue = deque(plan.packs)
        while self.queue or self.busy:
            for slot, device in enumerate(plan.devices):
                if self.queue and slot not in self.busy:
                    self._hand_out(slot, device, terms)
            for slot in self._with_messages(timeout=1):
                self._listen(slot, plan.devices[slot], terms, progress)
            progress.show()

    def close(self) -> None:
        """A worker that is writing a checkpoint gets as long as it needs, or until Ctrl-C."""
        try:
            for worker in self.workers.values():
                worker.ask_to_stop()
            deadline = time.monotonic() + _SECONDS_TO_REACT
            while self.busy and (self.saving & self.busy.keys() or time.monotonic() < deadline):
                for slot in self._with_messages(timeout=0.1):
                    with suppress(InputError, StoreError):
                        if self._received(slot) is None:
                            del self.busy[slot]
        finally:
            self.busy.clear()
            while self.workers:
                self.workers.popitem()[1].kill()

    def _worker(self, slot: int) -> Worker:
        if slot not in self.workers or not self.workers[slot].is_alive:
            self.workers[slot] = Worker()
        return self.workers[slot]

    def _with_messages(self, timeout: float) -> list[int]:
        ready = wait([self.workers[slot].connection for slot in self.busy], timeout)
        return [slot for slot in self.busy if self.workers[slot].connection in ready]

    def _received(self, slot: int) -> Any:
        self.saving.discard(slot)
        message = self.workers[slot].receive()
        if isinstance(message, Saving) and not message.has_ended:
            self.saving.add(slot)
        return message

    def _hand_out(self, slot: int, device: str, terms: Terms) -> None:
        pack, *others = self.recovery.adapted(self.queue.popleft())
        self.queue.extendleft(reversed(others))
        self.busy[slot] = pack
        has_waited = pack.members[0].network in self.deferred
        self._worker(slot).send(TrainRequest(pack, device, terms, wait=has_waited))

    def _listen(self, slot: int, device: str, terms: Terms, progress: Progress) -> None:
        worker = self.workers[slot]
        match self._received(slot):
            case Stored(network):
                progress.note_stored(network)
            case Answer(Fault() as fault):
                if device != "cpu" and fault.cause in ("error", "capture"):
                    self.workers.pop(slot).kill()  # a CUDA error can spoil a process for good
                self._recover(slot, fault, terms, progress)
            case Answer(was_ours):
                pack = self.busy.pop(slot)
                if not was_ours:  # another sweep is at it: come back to it last
                    self.deferred.add(pack.members[0].network)
                    self.queue.append(pack)
            case None:
                fault = Fault("memory" if worker.was_killed else "died", worker.cause_of_death)
                self._recover(slot, fault, terms, progress)
            case list() as news:
                progress.note_news(news)

    def _recover(self, slot: int, fault: Fault, terms: Terms, progress: Progress) -> None:
        pack = self.busy.pop(slot).keeping(progress.open_runs)
        tries = self.recovery.next_tries(pack, fault) if pack.members else []
        self.queue.extendleft(reversed(tries))
        for twins in () if tries else pack.members:
            store_failure(terms, twins, fault.traceback)
            progress.note_failed(twins.network, fault.traceback)
