"""Each candidate's scores at one stage, and who leads."""

import math
from collections import Counter
from collections.abc import Collection
from statistics import fmean, variance

from multiact.search.candidates import Candidate
from multiact.search.trials import Scores
from multiact.tasks.metrics import Metric

MOST_OF_A_SHAPE = 4


class Standings:
    def __init__(self) -> None:
        self.means: dict[Candidate, float | None] = {}  # None if any of its runs diverged
        self.squared_errors: list[float] = []  # of those means

    def add(self, candidate: Candidate, scores: Scores) -> None:
        finite = [score for score in scores if score is not None]
        self.means[candidate] = fmean(finite) if len(finite) == len(scores) else None
        if len(finite) == len(scores) > 1:
            self.squared_errors.append(variance(finite) / len(finite))

    def leaders(
        self,
        count: int,
        metric: Metric,
        among: Collection[Candidate],
        of_a_shape: int = MOST_OF_A_SHAPE,
    ) -> list[Candidate]:
        """Of those within a typical standard error of the best, the shortest comes first."""
        merits = {c: metric.merit(mean) for c in among if (mean := self.means.get(c)) is not None}
        waiting = sorted(merits, key=merits.__getitem__, reverse=True)
        errors = sorted(self.squared_errors) or [0.0]
        tolerance = math.sqrt(errors[len(errors) // 2])
        leaders: list[Candidate] = []
        taken: Counter[int] = Counter()
        while waiting and len(leaders) < count:
            level = (each for each in waiting if merits[each] >= merits[waiting[0]] - tolerance)
            leaders.append(leader := min(level, key=lambda each: each.size))
            waiting.remove(leader)
            if leader.shape is not None:
                taken[leader.shape] += 1
                if taken[leader.shape] == of_a_shape:
                    waiting = [each for each in waiting if each.shape != leader.shape]
        return leaders
