"""Spreading packs over worker processes on this machine."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import wait

import joblib

from multiact.launch.packs import Ended, Pack, Plan, Progressed, record_failure
from multiact.launch.progress import Progress
from multiact.launch.workers import Answer, PlanRequest, TrainRequest, Worker
from multiact.runs.store import Store
from multiact.spec.options import Options
from multiact.spec.run import Run

log = logging.getLogger(__name__)
_SECONDS_TO_SAVE = 3


def train_locally(runs: Sequence[Run], pending: set[str], options: Options) -> dict[str, str]:
    """Returns the traceback of each run that failed."""
    # A second worker starts up while the first plans. More wait until we know the devices.
    early = min(2, len(pending), options.workers or joblib.cpu_count())
    pool = _Pool(options)
    try:
        pool.workers += (Worker(options) for _ in range(early))
        plan = pool.plan(PlanRequest(runs, pending))
        with Progress(plan) as progress:
            pool.train(plan, progress)
        return progress.failures
    finally:
        pool.stop()


class _Pool:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.workers: list[Worker] = []
        self.busy: dict[int, Pack] = {}
        self.queue: deque[Pack] = deque()
        self.deferred: set[str] = set()
        self.crashed: set[str] = set()

    def plan(self, request: PlanRequest) -> Plan:
        worker = self.workers[0]
        worker.send(request)
        while not isinstance(message := worker.receive(), Answer):
            if message is None:
                raise ChildProcessError(f"{_death_of(worker)} while loading the data and models")
        plan: Plan = message.value
        return plan

    def train(self, plan: Plan, progress: Progress) -> None:
        self.queue.extend(plan.packs)
        while self.queue or self.busy:
            for slot, device in enumerate(plan.devices):
                if self.queue and slot not in self.busy:
                    self._hand_out(slot, device)
            ready = wait([self.workers[slot].connection for slot in self.busy], timeout=1)
            for slot in [slot for slot in self.busy if self.workers[slot].connection in ready]:
                self._listen(slot, plan.devices[slot], progress)
            progress.show()

    def stop(self) -> None:
        for worker in self.workers:
            worker.process.terminate()
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        for worker in self.workers:
            worker.process.join(max(0, deadline - time.monotonic()))
            worker.process.kill()
            worker.process.join()

    def _hand_out(self, slot: int, device: str) -> None:
        if slot == len(self.workers):
            self.workers.append(Worker(self.options))
        elif not self.workers[slot].process.is_alive():
            self.workers[slot] = Worker(self.options)
        pack = self.busy[slot] = self.queue.popleft()
        self.workers[slot].send(
            TrainRequest(pack, device, pack.members[0].network in self.deferred)
        )

    def _listen(self, slot: int, device: str, progress: Progress) -> None:
        worker = self.workers[slot]
        match worker.receive():
            case Progressed() | Ended() as event:
                progress.note(event)
            case Answer(value=claimed):
                pack = self.busy.pop(slot)
                if not claimed:  # another sweep is at it: come back to it last
                    self.deferred.add(pack.members[0].network)
                    self.queue.append(pack)
                elif device != "cpu" and any(run.id in progress.failures for run in pack.runs):
                    worker.process.kill()  # a CUDA error can spoil a process for good
                    worker.process.join()
            case None:
                self._retry(self.busy.pop(slot).keeping(progress.open_runs), worker, progress)

    def _retry(self, pack: Pack, dead: Worker, progress: Progress) -> None:
        """A run alone gets a second chance, since it may not have been to blame."""
        log.warning(_death_of(dead))
        if len(pack.members) > 1:
            self.queue.extendleft(pack.halves())
        elif pack.members and pack.members[0].network not in self.crashed:
            self.crashed.add(pack.members[0].network)
            self.queue.appendleft(pack)
        elif pack.members:
            store = Store(self.options.output_dir)
            progress.note(record_failure(store, pack.members[0], _death_of(dead)))


def _death_of(worker: Worker) -> str:
    code = worker.process.exitcode
    return f"A worker died with exit code {code}{' (out of memory?)' if code == -9 else ''}"
