"""What every task has to say about outputs and targets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiact.tasks.metrics import Metric

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray[Any]


class Answers(NamedTuple):
    """Of one model on one split. Each has a row for each sample."""

    predictions: Array
    targets: Array
    losses: Array | None = None


@dataclass(frozen=True)
class Task(ABC):
    outputs: int  # of the model, on its last axis

    name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]  # the first is the default

    @property
    def metric(self) -> Metric:
        return self.metrics[0]

    @property
    @abstractmethod
    def loss_of_a_guess(self) -> float:
        """Of a model that has learnt nothing."""

    @abstractmethod
    def mean_loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        """Of one model's batch, as plain PyTorch has it."""

    @abstractmethod
    def losses_and_gradient(
        self, outputs: "Tensor", targets: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        """For [members, samples, ...]: each sample's loss, and the gradient of their mean."""

    @abstractmethod
    def predictions_and_losses(
        self, outputs: "Tensor", targets: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        """Of each sample in [members, samples, ...]."""

    @abstractmethod
    def sample_scores(self, metric: Metric, answers: Answers) -> Array:
        """A number for each sample, whose mean is the score."""

    @abstractmethod
    def has_diverged(self, predictions: Array) -> bool: ...

    @abstractmethod
    def scores_when_diverged(self, targets: Array) -> dict[Metric, float]: ...

    @abstractmethod
    def vote(self, ballots: Iterable[Array]) -> Array:
        """The predictions of several models together."""

    @abstractmethod
    def constant_guess(self, targets: Array) -> Answers:
        """The best answers of a model that ignores its inputs."""

    @abstractmethod
    def for_storing(self, predictions: Array) -> Array: ...

    def score(self, metric: Metric, answers: Answers) -> float:
        return float(self.sample_scores(metric, answers).mean(dtype=np.float64))

    def ladder_merits(self, answers: Answers) -> Array:
        """How well each sample is answered, for the ladder's decisions."""
        assert answers.losses is not None
        return -answers.losses.astype(np.float64)

    def step_of_score(self, metric: Metric, targets: Array) -> float:
        """The least by which one sample changes the score, if that moves in steps."""
        return 0.0

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.outputs,)
