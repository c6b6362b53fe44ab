"""What the fit loop needs of an engine."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiact.data.resident import Split
from multiact.tasks.task import Answers, Task

Weights = dict[str, Tensor]
_OUTPUTS_JUDGED_AT_ONCE = 2**22


@dataclass(frozen=True)
class Epoch:
    number: int
    rates: NDArray[np.float64]  # [members, steps]
    earlier_updates: NDArray[np.int64]  # of each member's optimizer, before this epoch


class Evaluation(NamedTuple):
    """Both are [members, samples, ...]."""

    predictions: NDArray[Any]
    losses: NDArray[Any]

    def answers(self, member: int, targets: NDArray[Any]) -> Answers:
        return Answers(self.predictions[member], targets, self.losses[member])


class Engine(Protocol):
    """Trains its members in step. What it hands out is a copy on the CPU, unless it says not."""

    def begin(self, epoch: Epoch) -> None: ...

    def train_step(self, step: int) -> None: ...

    def take_losses(self) -> list[float]:
        """Each member's loss, summed over the samples since the last call."""

    def gradient_norms(self) -> Tensor:
        """[members, weight matrices and kernels] at the last step, left on the device."""

    def evaluate(self, split: Split) -> Evaluation: ...

    def weights(self, member: int) -> Weights: ...

    def optimizer_state(self, member: int) -> Any: ...

    def restore(self, member: int, weights: Weights, optimizer_state: Any = None) -> None:
        """With no state, the optimizer starts afresh."""


def evaluation_of(task: Task, outputs: Iterable[Tensor], targets: Tensor) -> Evaluation:
    """From batches of [members, samples, outputs], which are never all held at once."""
    parts, done = [], 0
    for joined in _joined(outputs):
        count = joined.shape[1]
        parts.append(task.predictions_and_losses(joined, targets[done : done + count]))
        done += count
    return Evaluation(*(torch.cat(each, 1).cpu().numpy() for each in zip(*parts, strict=True)))


def _joined(batches: Iterable[Tensor]) -> Iterator[Tensor]:
    waiting: list[Tensor] = []
    for batch in batches:
        waiting.append(batch)
        if len(waiting) * batch.numel() >= _OUTPUTS_JUDGED_AT_ONCE:
            yield torch.cat(waiting, 1)
            waiting.clear()
    if waiting:
        yield torch.cat(waiting, 1)
