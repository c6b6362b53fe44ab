"""Training one pack in this process, from its checkpoints to its stored runs."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence

import torch

from multiact.data.resident import Data, data_for
from multiact.engines import self_check
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.identity.fingerprints import check_unchanged
from multiact.models.building import build_models
from multiact.runs.checkpoints import Checkpoints, Key
from multiact.runs.provenance import provenance
from multiact.spec.grouping import grouped
from multiact.spec.run import Run
from multiact.training.engine import Engine
from multiact.training.fit import Fit, Member, Outcome
from multiact.training.protocols import expected_epochs
from multiact.worker import devices, saving
from multiact.worker.messages import Event, News, Saving, Stored, TrainRequest, Twins

_SECONDS_BETWEEN_NEWS = 0.2
_SECONDS_UNTIL_NEWS_WITHIN_AN_EPOCH = 5
_trusted: set[Hashable] = set()  # the kinds of pack that have passed the self-check here


class Stopped(BaseException):
    """Training has saved its checkpoints and ended, as it was told to."""


class Trainer:
    def __init__(
        self, request: TrainRequest, report: Callable[[Event], None], stop: threading.Event
    ) -> None:
        self.pack, self.device, self.terms, self.wait = request
        self.report, self.stop, self.options = report, stop, self.terms.options
        self.store, self.checkpoints = self.terms.store(), Checkpoints(self.options.output_dir)
        self.twins = {twins.trainee.id: twins for twins in self.pack.members}
        self.saved_at = self.told_at = time.monotonic()

    def train(self) -> bool:
        """False if another sweep is training one of the runs, and we were not to wait."""
        pack = self.pack
        with self.checkpoints.claim((twins.network for twins in pack.members), self.wait) as ours:
            if not ours:
                return False
            # Another sweep may have got there first.
            left = {run.id for run in pack.runs if not self.store.is_done(self.store.get(run.id))}
            self._end(
                [twins for twins in pack.members if left.isdisjoint(r.id for r in twins.runs)]
            )
            if left:
                self._fit(pack.keeping(left).members)
        return True

    def wants_checkpoint(self) -> bool:
        due = time.monotonic() - self.saved_at > self.options.checkpoint_seconds
        return due or self.stop.is_set()

    def checkpoint(self, members: Sequence[Member]) -> None:
        self.report(Saving())
        keys = [self._key(self.twins[member.run.id]) for member in members]
        self.checkpoints.save(keys, map(saving.checkpoint_of, members))
        self.saved_at = time.monotonic()
        if self.stop.is_set():
            raise Stopped
        self.report(Saving(has_ended=True))

    def wants_news(self) -> bool:
        return time.monotonic() - self.told_at > _SECONDS_UNTIL_NEWS_WITHIN_AN_EPOCH

    def news(self, members: Sequence[Member], steps: int) -> None:
        if time.monotonic() - self.told_at > _SECONDS_BETWEEN_NEWS:
            self.told_at = time.monotonic()
            self.report([self._news_of(member, steps) for member in members])

    def _news_of(self, member: Member, steps: int) -> News:
        training, (epochs, step) = member.run.experiment.training, member.position
        loss = member.summed_loss / (step * training.batch_size) if step else member.last_loss
        fraction = (epochs + step / steps) / expected_epochs(training, steps)
        network = self.twins[member.run.id].network
        return News(network, fraction, loss, member.last_validation, self.unit)

    def _fit(self, networks: Sequence[Twins]) -> None:
        self.twins = {twins.trainee.id: twins for twins in networks}
        experiment = networks[0].trainee.experiment
        check_unchanged(experiment.dataset, self.terms.files, self.options.data_dir)
        devices.set_up(self.device)
        data = data_for(experiment, self.options.data_dir, self.device)
        data = data.for_trials if self.terms.are_trials else data
        self.unit = data.task.metric.unit
        members = [
            Member(twins.trainee) if saved is None else saving.member_from(saved, twins.trainee)
            for twins, saved in zip(
                networks, self.checkpoints.load(map(self._key, networks)), strict=True
            )
        ]
        schemes = {id(run.experiment): run.experiment.scheme for run in self.pack.runs}.values()
        learns = any(each.may_learn for scheme in schemes for each in scheme.activations)
        with_weights = learns or any(self.store.wants_weights(run.id) for run in self.pack.runs)
        for abreast in grouped(members, lambda member: member.position):
            for outcomes in Fit(abreast, data, self._engine, self, with_weights):
                self._save(outcomes, data)

    def _engine(self, runs: Sequence[Run], data: Data) -> Engine:
        method, threads = self.pack.method, self.pack.threads
        torch.set_num_threads(threads if method.engine == "single" else 1)
        if method.engine == "single":
            return SingleEngine(runs, data)
        engine = PackEngine(runs, data, method, threads)
        experiment = runs[0].experiment
        shapes = data.shape, data.task, engine.batch_size, len(data.train) % engine.batch_size
        code = method, experiment.precision, engine.optimizer, *engine.network.graphs
        kind = experiment.architecture, experiment.scheme.gated, shapes, code
        if method.backend != "numba" and kind not in _trusted:
            self_check.check(engine)
            _trusted.add(kind)
        return engine

    def _save(self, outcomes: Sequence[Outcome], data: Data) -> None:
        method = self.pack.method
        circumstances = {"device": self.device, "engine": method.engine, "method": str(method)}
        finished = [self.twins[outcome.member.run.id] for outcome in outcomes]
        runs = [run for twins in finished for run in twins.runs]
        models = iter(build_models(runs, data.shape, data.task.outputs))
        for twins, outcome in zip(finished, outcomes, strict=True):
            files = {} if data.is_for_trials else saving.files_of(outcome, data)
            for run, model in zip(twins.runs, models, strict=False):
                result = saving.result_of(
                    outcome, model, data, network=twins.network, **circumstances, **provenance()
                )
                wants_weights = self.store.wants_weights(run.id)
                weights = saving.weights_of(outcome, model, data) if wants_weights else {}
                portrait = {} if data.is_for_trials else saving.portrait_file(outcome, model, data)
                self.store.put(run, result, files | portrait | weights)
        self._end(finished)

    def _key(self, twins: Twins) -> Key:
        generation = max(self.store.generation_due(run.id) for run in twins.runs)
        return Key(twins.network, twins.trainee.id, self.pack.method.engine, generation)

    def _end(self, networks: Sequence[Twins]) -> None:
        self.checkpoints.discard({twins.network for twins in networks})
        for twins in networks:
            self.report(Stored(twins.network))
