"""Text: the next character, at each position of a window."""

from typing import TYPE_CHECKING

from multiact.tasks.classification import Classification
from multiact.tasks.metrics import ACCURACY, LOSS, Metric
from multiact.tasks.task import Answers, Array, Task

if TYPE_CHECKING:
    from torch import Tensor


class NextCharacter(Classification):
    """A sample is a window, and its loss and its accuracy are means over its positions."""

    name = "text"
    metrics = (LOSS, ACCURACY)

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape, self.outputs)

    def losses_and_gradient(
        self, outputs: "Tensor", targets: "Tensor", smoothing: float
    ) -> tuple["Tensor", "Tensor"]:
        losses, gradient = super().losses_and_gradient(outputs, targets, smoothing)
        return losses.mean(-1), gradient

    def predictions_and_losses(
        self, outputs: "Tensor", targets: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        predictions, losses = super().predictions_and_losses(outputs, targets)
        return predictions, losses.mean(-1)

    def sample_scores(self, metric: Metric, answers: Answers) -> Array:
        scores = super().sample_scores(metric, answers)
        return scores if metric is LOSS else scores.mean(axis=1)

    def ladder_merits(self, answers: Answers) -> Array:
        return Task.ladder_merits(self, answers)
