"""The fit loop: any engine, either protocol, any number of members."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from multiact.data.batches import steps_per_epoch
from multiact.data.resident import Data
from multiact.spec.grouping import grouped
from multiact.spec.run import Run
from multiact.tasks.metrics import SPLITS
from multiact.tasks.task import Answers
from multiact.training import protocols
from multiact.training.engine import Engine, Epoch, Weights
from multiact.training.protocols import Standing


@dataclass
class Member:
    """A run in training. With `weights` and `optimizer_state` filled in, it is a checkpoint."""

    run: Run
    standing: Standing = field(default_factory=Standing)
    step: int = 0  # within the present epoch
    summed_loss: float = 0.0  # over those steps' samples
    seconds: float = 0.0
    gradient_norms: list[float] = field(default_factory=list)
    # A row per epoch: rate, loss, validation score, then the gradient norms.
    history: list[list[float]] = field(default_factory=list)
    kept: Weights | None = None
    weights: Weights | None = None
    optimizer_state: Any = None

    @property
    def position(self) -> tuple[int, int]:
        return len(self.history), self.step

    @property
    def last_loss(self) -> float:
        return self.history[-1][1] if self.history else math.nan

    @property
    def last_validation(self) -> float:
        return self.history[-1][2] if self.history else math.nan


@dataclass(frozen=True)
class Outcome:
    member: Member
    diverged: bool
    scores: dict[str, float]  # by column, such as `test_loss`
    answers: dict[str, Answers]  # by split
    is_examined: bool  # whether it stands for its experiment in the diagnostics, and has weights


class Overseer(Protocol):
    def wants_checkpoint(self) -> bool: ...

    def checkpoint(self, members: Sequence[Member]) -> None: ...

    def wants_news(self) -> bool:
        """Asked within an epoch, where news makes the host wait for the device."""

    def news(self, members: Sequence[Member], steps: int) -> None:
        """An epoch has so many `steps`."""


class Fit:
    """Trains members that stand at the same position, and yields them as they finish."""

    def __init__(
        self,
        members: Sequence[Member],
        data: Data,
        build_engine: Callable[[Sequence[Run], Data], Engine],
        overseer: Overseer,
        with_weights: bool = True,
    ) -> None:
        """Without `with_weights`, finished members may come without their weights."""
        self.data, self.build_engine, self.overseer = data, build_engine, overseer
        self.with_weights = with_weights
        self.steps = steps_per_epoch(len(data.train), members[0].run.experiment.training.batch_size)
        self.first_norms: Tensor | None = None
        self._take_on(members)
        self.clock = time.perf_counter()

    def __iter__(self) -> Iterator[list[Outcome]]:
        while True:
            self._train_epoch()
            finished, going_on = self._judge_epoch()
            self.overseer.news(self.members, self.steps)
            if not finished:
                continue
            if going_on or self.with_weights:
                self._capture()
            if going_on:
                self._take_on(finished)
            yield self._outcomes()
            if not going_on:
                return
            self._take_on(going_on)  # a smaller engine: the finished cost no more time

    def _take_on(self, members: Sequence[Member]) -> None:
        self.members = members
        vars(self).pop("engine", None)  # there may not be room for two
        self.engine = self.build_engine([member.run for member in members], self.data)
        for index, member in enumerate(members):
            if member.weights is not None:
                self.engine.restore(index, member.weights, member.optimizer_state)

    def _train_epoch(self) -> None:
        members, steps = self.members, self.steps
        number, first_step = members[0].position
        self.rates = np.stack(
            [protocols.rates(m.run.experiment.training, m.standing, steps) for m in members]
        )
        updates = np.array([member.standing.epoch * steps for member in members])
        self.engine.begin(Epoch(number, self.rates, updates))
        # Members that count in steps all end at the same one, which may be within an epoch.
        training = members[0].run.experiment.training
        last = min(steps, training.steps - number * steps) if training.steps else steps
        self.samples = len(self.data.train) if last == steps else last * training.batch_size
        for step in range(first_step, last):
            if self.overseer.wants_checkpoint():
                self._settle(step)
                self._capture()
                self.overseer.checkpoint(members)
            if self.overseer.wants_news():
                self._settle(step)
                self.overseer.news(members, steps)
            self.engine.train_step(step)
            if step == 0:
                self.first_norms = self.engine.gradient_norms()
        self._settle(step=0)

    def _judge_epoch(self) -> tuple[list[Member], list[Member]]:
        """Those that have finished, and those that go on."""
        task, validation = self.data.task, self.data.validation
        # Nobody sees the learning curve of a trial.
        is_a_ladder = any(m.run.experiment.training.protocol == "ladder" for m in self.members)
        is_scored = bool(validation) and (is_a_ladder or not self.data.is_for_trials)
        evaluation = self.engine.evaluate(validation) if is_scored else None
        targets = validation.targets.cpu().numpy()
        finished: list[Member] = []
        going_on: list[Member] = []
        for index, member in enumerate(self.members):
            training = member.run.experiment.training
            loss, member.summed_loss = member.summed_loss / self.samples, 0.0
            score = estimate = math.nan
            if evaluation is not None:
                answers = evaluation.answers(index, targets)
                score = task.score(task.metric, answers)
                if training.protocol == "ladder":
                    merits = task.ladder_merits(answers)
                    estimate = protocols.pessimistic_score(training.score, merits)
            rate = float(self.rates[index, 0])
            member.history.append([rate, loss, score, *member.gradient_norms])
            decision = protocols.decide(
                training, member.standing, estimate, not math.isfinite(loss), self.steps
            )
            member.standing = decision.standing
            if decision.keep:
                member.kept = self.engine.weights(index)
            if decision.restore and member.kept is not None:
                self.engine.restore(index, member.kept)
            (finished if decision.finished else going_on).append(member)
        return finished, going_on

    def _settle(self, step: int) -> None:
        """Credit the members with what the engine has done, and the time, since the last call."""
        losses, now = self.engine.take_losses(), time.perf_counter()
        for member, loss in zip(self.members, losses, strict=True):
            member.step = step
            member.summed_loss += loss
            member.seconds += (now - self.clock) / len(self.members)
        if self.first_norms is not None:
            for member, norms in zip(self.members, self.first_norms.tolist(), strict=True):
                member.gradient_norms = norms
        self.clock, self.first_norms = now, None

    def _capture(self) -> None:
        for index, member in enumerate(self.members):
            member.weights = self.engine.weights(index)
            member.optimizer_state = self.engine.optimizer_state(index)

    def _outcomes(self) -> list[Outcome]:
        task, splits = self.data.task, self.data.scored_splits
        evaluations = {name: self.engine.evaluate(split) for name, split in splits.items()}
        targets = {name: split.targets.cpu().numpy() for name, split in splits.items()}
        self._settle(step=0)
        outcomes = []
        examined = set() if self.data.is_for_trials else self._worst_of_each_experiment()
        for index, member in enumerate(self.members):
            answers = {name: evaluations[name].answers(index, targets[name]) for name in splits}
            is_lost = member.kept is None and not math.isfinite(member.last_loss)
            telling = answers["train" if "train" in answers else "validation"]
            diverged = is_lost or task.has_diverged(telling.predictions)
            scores: dict[str, float] = {}
            for name in (name for name in SPLITS if name in splits):
                if diverged:
                    found = task.scores_when_diverged(targets[name])
                else:
                    found = {metric: task.score(metric, answers[name]) for metric in task.metrics}
                scores |= {metric.column(name): score for metric, score in found.items()}
            outcomes.append(Outcome(member, diverged, scores, answers, index in examined))
        return outcomes

    def _worst_of_each_experiment(self) -> set[int]:
        """Their places among the members, which are given their weights."""
        finite = [at for at, member in enumerate(self.members) if math.isfinite(member.last_loss)]
        worst = {
            max(alike, key=lambda at: self.members[at].last_loss)
            for alike in grouped(finite, lambda at: self.members[at].run.experiment.id)
        }
        for at in worst:
            self.members[at].weights = self.engine.weights(at)
        return worst
