"""The numbers by which runs are judged."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from multiact.errors import InputError, unknown

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool
    unit: str = ""
    lowest: float = -math.inf
    highest: float = math.inf

    @property
    def title(self) -> str:
        return {"rmse": "RMSE", "r2": "R²"}.get(self.name, self.name.replace("_", " "))

    def column(self, split: str) -> str:
        """Its name in result files and tables."""
        return f"{split}_{self.name}"

    def axis_label(self, split: str) -> str:
        return f"{split} {self.title}, {self.unit}" if self.unit else f"{split} {self.title}"

    def merit(self, value: float) -> float:
        """A score, or a difference of scores, signed so that more is better."""
        return value if self.higher_is_better else -value


ACCURACY = Metric("accuracy", higher_is_better=True, unit="%", lowest=0, highest=100)
BALANCED_ACCURACY = Metric("balanced_accuracy", True, unit="%", lowest=0, highest=100)
LOSS = Metric("loss", higher_is_better=False, lowest=0)
RMSE = Metric("rmse", higher_is_better=False, lowest=0)
R2 = Metric("r2", higher_is_better=True, highest=1)
METRICS = {each.name: each for each in (ACCURACY, BALANCED_ACCURACY, LOSS, RMSE, R2)}
_BETTER_LOW = re.compile(r"(.*_)?(loss|error|err|r?mse|mae|mape|nll|perplexity|ppl|bpc|wer)(_.*)?")
_BETTER_HIGH = re.compile(
    r"(.*_)?(accuracy|acc|top_?\d|f1|auc|auroc|map|m?iou|dice|bleu|psnr|ssim|precision|recall"
    r"|reward|r2)(_.*)?"
)


def check_offered(asked: str | None, offered: Collection[str]) -> None:
    """That the data has the metric. None is offered until a run has shown what the task is."""
    if asked and offered and asked not in offered:
        raise unknown("metric for this data", asked, offered)


def metric_named(name: str, lower_is_better: bool | None) -> Metric:
    """For numbers from elsewhere, whose scale is not known."""
    if lower_is_better is None:
        if not (_BETTER_LOW.fullmatch(name) or _BETTER_HIGH.fullmatch(name)):
            raise InputError(
                f"is a lower or a higher test_{name} better? Give --lower-is-better or "
                "--higher-is-better, or in Python lower_is_better=True or False"
            )
        lower_is_better = bool(_BETTER_LOW.fullmatch(name))
    ours = METRICS.get(name)
    if ours and ours.higher_is_better != lower_is_better:
        return ours
    return Metric(name, not lower_is_better)
