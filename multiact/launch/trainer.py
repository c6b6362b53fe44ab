"""Training one pack in this process, from its checkpoints to its stored runs."""

import gc
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from multiact.data.resident import data_for
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.errors import StoreError
from multiact.fingerprints import check_unchanged
from multiact.grouping import grouped
from multiact.kernels.cpu.threads import set_threads
from multiact.launch import records
from multiact.launch.packs import Ended, Pack, Progressed, Twins, record_failure
from multiact.runs.checkpoints import Checkpoints
from multiact.runs.provenance import provenance
from multiact.runs.store import Store
from multiact.spec.options import Options
from multiact.training.fit import Fit, Member
from multiact.training.protocols import expected_epochs

_SECONDS_BETWEEN_REPORTS = 0.2


class Trainer:
    """Setting `stop` makes it save checkpoints and raise KeyboardInterrupt."""

    def __init__(
        self,
        options: Options,
        device: str,
        report: Callable[[Progressed | Ended], None] = lambda event: None,
        stop: threading.Event | None = None,
    ) -> None:
        self.options, self.device, self.report = options, device, report
        self.stop = stop or threading.Event()
        self.store, self.checkpoints = Store(options.output_dir), Checkpoints(options.output_dir)
        self.ended: set[str] = set()
        self.twins: dict[str, Twins] = {}  # by the id of the run that trains for them
        self.engine, self.saved_at, self.reported_at = "", 0.0, 0.0

    def train(self, pack: Pack, wait: bool = True) -> bool:
        """False if another sweep is training one of its runs, and we would not `wait`."""
        torch.set_num_threads(pack.threads if pack.engine == "single" else 1)
        set_threads(pack.threads)
        torch.set_flush_denormal(True)  # dead units fill Adam with numbers that slow some CPUs
        if self.device != "cpu":
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.allow_tf32 = False  # or float32 would be so in name only
        with self.checkpoints.claim((twins.network for twins in pack.members), wait) as claimed:
            if not claimed:
                return False
            for twins in pack.members:  # another sweep may have got there first
                stored = (self.store.finished(run, self.options.save_weights) for run in twins.runs)
                if not self.options.rerun and all(stored):
                    self._end(twins)
            self._train_or_split(pack)
        return True

    def wants_checkpoint(self) -> bool:
        due = time.monotonic() - self.saved_at > self.options.checkpoint_seconds
        return due or self.stop.is_set()

    def checkpoint(self, members: Sequence[Member]) -> None:
        for member in members:
            self.checkpoints.save(
                self.twins[member.run.id].network, self.engine, records.checkpoint_of(member)
            )
        self.saved_at = time.monotonic()
        if self.stop.is_set():
            raise KeyboardInterrupt

    def epoch_done(self, members: Sequence[Member]) -> None:
        if time.monotonic() - self.reported_at > _SECONDS_BETWEEN_REPORTS:
            self.reported_at = time.monotonic()
            fractions = {
                self.twins[m.run.id].network: len(m.history)
                / expected_epochs(m.run.experiment.training)
                for m in members
            }
            self.report(Progressed(fractions))

    def _train_or_split(self, pack: Pack) -> None:
        """Halving gets a pack into memory, and narrows any other fault down to its run."""
        pack = replace(pack, members=tuple(t for t in pack.members if t.network not in self.ended))
        if not pack.members:
            return
        try:
            self._fit(pack)
            return
        except StoreError:
            raise
        except Exception:
            error = traceback.format_exc()
        gc.collect()
        torch.cuda.empty_cache()
        if len(pack.members) > 1:
            for half in pack.halves():
                self._train_or_split(half)
        else:
            self.report(record_failure(self.store, pack.members[0], error))

    def _fit(self, pack: Pack) -> None:
        self.engine, self.saved_at = pack.engine, time.monotonic()
        self.twins = {twins.runs[0].id: twins for twins in pack.members}
        experiment = pack.runs[0].experiment
        check_unchanged(experiment)
        data = data_for(experiment, self.options.data_dir, self.device)
        members = [self._resumed(twins) for twins in pack.members]
        circumstances = {"device": self.device, "engine": pack.engine, **provenance()}
        engine = PackEngine if pack.engine == "pack" else SingleEngine
        for abreast in grouped(members, lambda member: member.position):
            for outcome in Fit(abreast, data, engine, self):
                twins = self.twins[outcome.member.run.id]
                for run in twins.runs:
                    result, files = records.record_of(run, outcome, data, self.options.save_weights)
                    self.store.put(run, result | {"network": twins.network} | circumstances, files)
                self._end(twins)

    def _resumed(self, twins: Twins) -> Member:
        saved = self.checkpoints.load(twins.network, self.engine)
        return Member(twins.runs[0]) if saved is None else records.member_from(saved, twins.runs[0])

    def _end(self, twins: Twins) -> None:
        self.checkpoints.discard(twins.network)
        self.ended.add(twins.network)
        self.report(Ended(twins.network))
