"""Regression: one or more amounts for each sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from multiact.tasks.metrics import LOSS, R2, RMSE, Metric
from multiact.tasks.task import Answers, Array, Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Regression(Task):
    """Targets and predictions are [samples, outputs].

    Training sees them standardised by `means` and `spreads`, and its loss is the mean squared error
    of those. Scores and stored predictions are in the targets' own units.
    """

    means: tuple[float, ...] = (0.0,)
    spreads: tuple[float, ...] = (1.0,)

    name = "regression"
    metrics = (RMSE, LOSS, R2)

    @classmethod
    def fitted_to(cls, amounts: Array) -> Self:
        means, spreads = amounts.mean(axis=0), amounts.std(axis=0)
        spreads[spreads == 0] = 1
        return cls(amounts.shape[1], tuple(means.tolist()), tuple(spreads.tolist()))

    @property
    def loss_of_a_guess(self) -> float:
        return 1.0

    def standardised(self, amounts: Array) -> Array:
        return np.asarray((amounts - np.array(self.means)) / np.array(self.spreads))

    def mean_loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        from torch.nn.functional import mse_loss

        return mse_loss(outputs, targets.to(outputs.dtype))

    def losses_and_gradient(
        self, outputs: "Tensor", targets: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        errors = outputs - targets
        return errors.square().mean(-1), errors.mul_(2 / targets[0].numel())

    def predictions_and_losses(
        self, outputs: "Tensor", targets: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        return outputs, (outputs - targets).square().mean(-1)

    def sample_scores(self, metric: Metric, answers: Answers) -> Array:
        if metric is LOSS:
            assert answers.losses is not None
            return answers.losses
        predictions, targets = map(self.for_storing, (answers.predictions, answers.targets))
        with np.errstate(all="ignore"):  # a model may answer with infinities
            squares: Array = np.square(predictions - targets)
            if metric is R2:
                variances = targets.var(axis=0)
                # A target that never varies has nothing to explain, and counts as 0.
                unexplained = np.where(variances > 0, squares / variances, 1.0)
                return np.asarray(1 - unexplained.mean(axis=1))
            # A root is no mean, so this is its tangent: each sample's first-order part in it.
            rmse = np.sqrt(squares.mean())
            return np.asarray((squares.mean(axis=1) / (rmse or 1) + rmse) / 2)

    def has_diverged(self, predictions: Array) -> bool:
        return not np.isfinite(predictions).all()

    def scores_when_diverged(self, targets: Array) -> dict[Metric, float]:
        the_training_mean = Answers(np.zeros_like(targets), targets)
        return {metric: self.score(metric, the_training_mean) for metric in (RMSE, R2)}

    def vote(self, ballots: Iterable[Array]) -> Array:
        return np.asarray(np.mean(list(ballots), axis=0))

    def constant_guess(self, targets: Array) -> Answers:
        losses = np.full(len(targets), self.loss_of_a_guess)
        return Answers(np.broadcast_to(targets.mean(axis=0), targets.shape), targets, losses)

    def for_storing(self, predictions: Array) -> Array:
        return np.asarray(predictions * np.array(self.spreads) + np.array(self.means))
