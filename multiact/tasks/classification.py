"""Classification: one of several classes for each sample."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from multiact.spec.run import Score
from multiact.tasks.metrics import LOSS, Metric

if TYPE_CHECKING:
    from torch import Tensor

ACCURACY = Metric("accuracy", higher_is_better=True, unit="%")
_NO_CLASS = -1  # what a model predicts when its outputs are not finite
Classes = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Classification:
    """Targets and predictions are indices of classes. The model has one output for each class."""

    outputs: int

    metric: ClassVar[Metric] = ACCURACY  # which tables, verdicts and tuning use
    metrics: ClassVar[tuple[Metric, ...]] = (ACCURACY, LOSS)
    divergence_note: ClassVar[str] = "A diverged run counts at chance accuracy."

    def mean_loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        """Of one model's batch, as plain PyTorch has it."""
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, targets, label_smoothing=smoothing)

    def losses_and_gradient(
        self, outputs: "Tensor", targets: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        """For [members, samples, classes]: each sample's loss, and the gradient of their mean."""
        log_chances, own = outputs.log_softmax(-1), targets[..., None]
        losses, gradient = -log_chances.gather(-1, own)[..., 0], log_chances.exp()
        gradient.scatter_(-1, own, smoothing - 1, reduce="add")
        if smoothing:
            losses = (1 - smoothing) * losses - smoothing * log_chances.mean(-1)
            gradient -= smoothing / self.outputs
        return losses, gradient.div_(targets.shape[-1])

    def predictions_and_losses(
        self, outputs: "Tensor", targets: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        """Of each sample in [members, samples, classes]."""
        largest, classes = outputs.max(-1)
        own = outputs.gather(-1, targets.expand_as(classes)[..., None])[..., 0]
        return classes.where(largest.isfinite(), _NO_CLASS).int(), outputs.logsumexp(-1) - own

    def score(self, predictions: Classes, targets: Classes) -> float:
        """The task's own metric."""
        return 100 * int((predictions == targets).sum()) / len(targets)

    def scores(
        self, predictions: Classes, losses: NDArray[Any], targets: Classes
    ) -> dict[Metric, float]:
        loss = float(losses.mean(dtype=np.float64))
        return {ACCURACY: self.score(predictions, targets), LOSS: loss}

    def has_diverged(self, predictions: Classes) -> bool:
        return bool((predictions == _NO_CLASS).any())

    def scores_when_diverged(self) -> dict[Metric, float]:
        return {ACCURACY: 100 / self.outputs}

    def pessimistic_score(self, kind: Score, predictions: Classes, targets: Classes) -> float:
        """The ladder's estimate of test accuracy, from the validation split."""
        correct = predictions == targets
        count, accuracy = len(correct), float(correct.mean())
        halves = float(min(correct[: count // 2].mean(), correct[count // 2 :].mean()))
        deviation = math.sqrt(accuracy * (1 - accuracy) / count)  # the bootstrap's, in closed form
        return {
            "min_halves": halves,
            "bootstrap": accuracy - deviation,
            "min_halves_bootstrap": halves - deviation,
        }[kind]

    def vote(self, ballots: Iterable[Classes], samples: int) -> Classes:
        """Each sample's most predicted class, ties going to the lowest."""
        votes = np.sort(np.stack(list(ballots)), axis=0)
        winners, most = np.zeros(samples, votes.dtype), np.zeros(samples, int)
        streak, previous = np.zeros(samples, int), votes[0]
        for choice in votes:  # equal votes now follow each other, the lowest class first
            streak, previous = np.where(choice == previous, streak + 1, 1), choice
            leads = (streak > most) & (choice != _NO_CLASS)
            winners[leads], most[leads] = choice[leads], streak[leads]
        return winners

    def score_of_a_constant(self, targets: Classes) -> float | None:
        """Of the best constant guess, if the classes are so uneven that it is not plain chance."""
        share = float(np.bincount(targets).max()) / len(targets)
        return 100 * share if share >= 0.1 + 1 / self.outputs else None

    def step_of_score(self, samples: int) -> float:
        """By how much one sample can change the score."""
        return 100 / samples

    def compact(self, predictions: Classes) -> Classes:
        """In the smallest type that holds them, for storing."""
        return predictions.astype(np.min_scalar_type(-self.outputs))


Task = Classification  # the only one so far
