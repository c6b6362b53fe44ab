"""The fit loop: any engine, either protocol, any number of members."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from multiact.data.batches import steps_per_epoch
from multiact.data.resident import Data, Split
from multiact.spec.run import Run
from multiact.training import protocols
from multiact.training.engine import NOT_A_NUMBER, Engine, Epoch, Weights
from multiact.training.protocols import Standing


@dataclass
class Member:
    """A run in training. With `weights` and `optimizer_state` filled in, it is a checkpoint."""

    run: Run
    standing: Standing = field(default_factory=Standing)
    step: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    gradient_norms: list[float] = field(default_factory=list)
    # A row per epoch: rate, loss, validation accuracy, then the gradient norms.
    history: list[list[float]] = field(default_factory=list)
    kept: Weights | None = None
    weights: Weights | None = None
    optimizer_state: Any = None

    @property
    def position(self) -> tuple[int, int]:
        return len(self.history), self.step


@dataclass(frozen=True)
class Outcome:
    member: Member
    diverged: bool
    accuracies: dict[str, float | None]
    predictions: dict[str, NDArray[np.int64]]


class Overseer(Protocol):
    def wants_checkpoint(self) -> bool: ...

    def checkpoint(self, members: Sequence[Member]) -> None: ...

    def epoch_done(self, members: Sequence[Member]) -> None: ...


class Fit:
    """Trains members that stand at the same position, and yields each as it finishes."""

    def __init__(
        self,
        members: Sequence[Member],
        data: Data,
        build_engine: Callable[[Sequence[Run], Data], Engine],
        overseer: Overseer,
    ) -> None:
        self.data, self.build_engine, self.overseer = data, build_engine, overseer
        self.steps = steps_per_epoch(len(data.train), members[0].run.experiment.training.batch_size)
        self.clock = time.perf_counter()
        self._take_on(members)

    def __iter__(self) -> Iterator[Outcome]:
        while True:
            self._train_epoch()
            finished = self._judge_epoch()
            self.overseer.epoch_done(self.members)
            if not any(finished):
                continue
            self._capture()
            going_on = [m for m, done in zip(self.members, finished, strict=True) if not done]
            if going_on:
                self._take_on([m for m, done in zip(self.members, finished, strict=True) if done])
            yield from self._outcomes()
            if not going_on:
                return
            self._take_on(going_on)  # a smaller engine: the finished cost no more time

    def _take_on(self, members: Sequence[Member]) -> None:
        self.members = members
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
        for step in range(first_step, steps):
            if self.overseer.wants_checkpoint():
                self._settle(step)
                self._capture()
                self.overseer.checkpoint(members)
            self.engine.train_step(step)
            if step == 0:
                for member, norms in zip(members, self.engine.gradient_norms(), strict=True):
                    member.gradient_norms = norms
        self._settle(step=0)

    def _judge_epoch(self) -> list[bool]:
        validation, count = self.data.validation, len(self.members)
        correct = self._correct(self.engine.predict(validation), validation) if validation else None
        accuracies = [math.nan] * count if correct is None else (100 * correct.mean(1)).tolist()
        finished = []
        for index, member in enumerate(self.members):
            training = member.run.experiment.training
            loss, member.loss = member.loss / len(self.data.train), 0.0
            rate = float(self.rates[index, 0])
            member.history.append([rate, loss, accuracies[index], *member.gradient_norms])
            score = math.nan
            if training.protocol == "ladder" and correct is not None:
                score = protocols.score(training.score, correct[index])
            decision = protocols.decide(training, member.standing, score, not math.isfinite(loss))
            member.standing = decision.standing
            if decision.keep:
                member.kept = self.engine.weights(index)
            if decision.restore and member.kept is not None:
                self.engine.restore(index, member.kept)
            finished.append(decision.finished)
        return finished

    def _settle(self, step: int) -> None:
        """Credit the members with the losses and the time since the last call."""
        losses, now = self.engine.take_losses(), time.perf_counter()
        for member, loss in zip(self.members, losses, strict=True):
            member.step = step
            member.loss += loss
            member.seconds += (now - self.clock) / len(self.members)
        self.clock = now

    def _capture(self) -> None:
        for index, member in enumerate(self.members):
            member.weights = self.engine.weights(index)
            member.optimizer_state = self.engine.optimizer_state(index)

    def _outcomes(self) -> Iterator[Outcome]:
        splits = {
            name: getattr(self.data, name) for name in ("train", "validation", "test", "plane")
        }
        predicted = {name: self.engine.predict(split) for name, split in splits.items() if split}
        self._settle(step=0)
        chance = 100 / len(self.data.classes)
        for index, member in enumerate(self.members):
            mine = {name: classes[index] for name, classes in predicted.items()}
            lost = member.kept is None and not math.isfinite(member.history[-1][1])
            diverged = lost or bool((mine["train"] == NOT_A_NUMBER).any())
            accuracies: dict[str, float | None] = dict.fromkeys(("train", "validation", "test"))
            for name in accuracies.keys() & mine.keys():
                hits = int(self._correct(mine[name], splits[name]).sum())
                accuracies[name] = chance if diverged else 100 * hits / len(splits[name])
            yield Outcome(member, diverged, accuracies, mine)

    @staticmethod
    def _correct(predicted: NDArray[np.int64], split: Split) -> NDArray[np.bool_]:
        return np.asarray(predicted == split.labels.cpu().numpy())
