"""What a run counts as in a mean. One that has diverged never improves it."""

import math
from collections.abc import Iterable

from multiact.runs.record import LOSSES, Record
from multiact.tasks.metrics import LOSS, Metric


def worst_score(runs: Iterable[Record], split: str, metric: Metric) -> float | None:
    scores = (run.score(split, metric) for run in runs)
    finite = (score for score in scores if score is not None and math.isfinite(score))
    return min(finite, key=metric.merit, default=None)


def counted_scores(
    runs: Iterable[Record], split: str, metric: Metric, worst: float | None
) -> dict[int, float]:
    """By seed. A diverged run counts as a guess, or as the `worst` of its rivals if that is worse.

    A run is left out if it has no such split, or was stored before the metric existed.
    """
    counted = {}
    for run in runs:
        score = run.score(split, metric)
        if run.is_lost(split, metric):
            has_the_split = any(column.startswith(split) for column in run.result.scores)
            if metric is LOSS and has_the_split and run.has(LOSSES):
                score = run.task.loss_of_a_guess
            if score is not None:
                candidates = [each for each in (score, worst) if each is not None]
                score = min(filter(math.isfinite, candidates), key=metric.merit, default=None)
        if score is not None:
            counted[run.seed] = score
    return counted
