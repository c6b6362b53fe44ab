"""Classification: one of several classes for each sample."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from multiact.tasks.metrics import ACCURACY, BALANCED_ACCURACY, LOSS, Metric
from multiact.tasks.task import Answers, Array, Task

if TYPE_CHECKING:
    from torch import Tensor

_NO_CLASS = -1  # what a model predicts when its outputs are not finite


class Classification(Task):
    """Targets and predictions are indices of classes. The model has one output for each class."""

    name = "classification"
    metrics: ClassVar[tuple[Metric, ...]] = (ACCURACY, LOSS, BALANCED_ACCURACY)

    @property
    def loss_of_a_guess(self) -> float:
        return math.log(self.outputs)

    def mean_loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs.flatten(0, -2), targets.flatten(), label_smoothing=smoothing)

    def losses_and_gradient(
        self, outputs: "Tensor", targets: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        log_chances, own = outputs.log_softmax(-1), targets[..., None]
        losses, gradient = -log_chances.gather(-1, own)[..., 0], log_chances.exp()
        gradient.scatter_(-1, own, smoothing - 1, reduce="add")
        if smoothing:
            losses = (1 - smoothing) * losses - smoothing * log_chances.mean(-1)
            gradient -= smoothing / self.outputs
        return losses, gradient.div_(targets[0].numel())

    def predictions_and_losses(
        self, outputs: "Tensor", targets: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        largest, classes = outputs.max(-1)
        own = outputs.gather(-1, targets.expand_as(classes)[..., None])[..., 0]
        return classes.where(largest.isfinite(), _NO_CLASS).int(), outputs.logsumexp(-1) - own

    def sample_scores(self, metric: Metric, answers: Answers) -> Array:
        predictions, targets, losses = answers
        if metric is LOSS:
            assert losses is not None
            return losses
        scores = np.where(predictions == targets, 100.0, 0.0)
        if metric is BALANCED_ACCURACY:
            counts = np.bincount(targets)
            scores *= len(targets) / (np.count_nonzero(counts) * counts[targets])
        return scores

    def ladder_merits(self, answers: Answers) -> Array:
        return np.where(answers.predictions == answers.targets, 1.0, 0.0)

    def has_diverged(self, predictions: Array) -> bool:
        return bool((predictions == _NO_CLASS).any())

    def scores_when_diverged(self, targets: Array) -> dict[Metric, float]:
        return {metric: 100 / self.outputs for metric in self.metrics if metric is not LOSS}

    def vote(self, ballots: Iterable[Array]) -> Array:
        """Each sample's most predicted class, ties going to the lowest."""
        votes = np.sort(np.stack(list(ballots)), axis=0)
        winners, most = np.zeros_like(votes[0]), np.zeros(votes[0].shape, int)
        streak, previous = np.zeros_like(most), votes[0]
        for choice in votes:  # equal votes now follow each other, the lowest class first
            streak, previous = np.where(choice == previous, streak + 1, 1), choice
            leads = (streak > most) & (choice != _NO_CLASS)
            winners[leads], most[leads] = choice[leads], streak[leads]
        return np.asarray(winners)

    def constant_guess(self, targets: Array) -> Answers:
        shares = np.bincount(targets.ravel()) / targets.size
        losses = -np.log(shares[targets]).reshape(len(targets), -1).mean(axis=1)
        return Answers(np.full_like(targets, shares.argmax()), targets, losses)

    def step_of_score(self, metric: Metric, targets: Array) -> float:
        return 0.0 if metric is LOSS else 100 / targets.size

    def for_storing(self, predictions: Array) -> Array:
        return predictions.astype(np.min_scalar_type(-self.outputs))
