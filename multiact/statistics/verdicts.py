"""From the evidence for a family of comparisons to verdicts that hold their error rate together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multiact.statistics.evidence import Estimate, Evidence
from multiact.statistics.tests import LEVEL, Test, holm

BETTER, WORSE, EQUIVALENT, UNCLEAR = "better", "worse", "equivalent", "not distinguishable"
MOST_SEEDS_FORESEEN = 10_000
_FORESEEN = np.unique(np.geomspace(2, MOST_SEEDS_FORESEEN, 150).round())


@dataclass(frozen=True)
class Comparison:
    evidence: Evidence
    higher_is_better: bool
    margin: float | None = None


@dataclass(frozen=True)
class Finding:
    """Each p-value is Holm-adjusted over the family, and NaN where that test was not made."""

    comparison: Comparison
    test: Test
    p_different: float
    p_on_any_split: float
    p_equivalent: float
    undecided: int  # how many of the family the seeds have not shown to differ

    @cached_property
    def delta(self) -> Estimate:
        return self.comparison.evidence.estimate(self.test)

    @cached_property
    def delta_on_any_split(self) -> Estimate:
        evidence = self.comparison.evidence
        return evidence.estimate_on_any_split(self.test) if evidence.luck else Estimate()

    @property
    def holds_on_this_split_only(self) -> bool:
        return self.verdict == UNCLEAR and self.p_different < LEVEL

    @property
    def verdict(self) -> str:
        # A difference within the margin is one that the user has said does not matter.
        if self.p_equivalent < LEVEL:
            return EQUIVALENT
        if self.p_different >= LEVEL or self.p_on_any_split >= LEVEL:
            return UNCLEAR
        is_higher = self.comparison.evidence.mean > 0
        return BETTER if is_higher == self.comparison.higher_is_better else WORSE

    @cached_property
    def more_seeds(self) -> float:
        """How many would settle it if the mean and the spread stayed as they are. NaN if none."""
        if self.verdict != UNCLEAR:
            return math.nan
        evidence, margin = self.comparison.evidence, self.comparison.margin
        counts = _FORESEEN[evidence.count < _FORESEEN]
        p = evidence.p_different_with(counts, self.test)
        if evidence.irregular is not None:
            p = np.maximum(p, evidence.p_of_signs_with(counts, self.test))
        if evidence.luck:
            p = np.maximum(p, evidence.p_on_any_split_with(counts))
        if margin:
            p = np.minimum(p, evidence.p_equivalent_with(counts, margin, self.test))
        settling = counts[p * max(1, self.undecided) < LEVEL]
        return math.ceil(settling[0] - evidence.count) if len(settling) else math.nan


def judged(family: Sequence[Comparison], test: Test) -> list[Finding]:
    different, on_any_split, equivalent = [], [], []
    for each in family:
        evidence, count = each.evidence, each.evidence.count
        different.append(evidence.p_different(test))
        on_any_split.append(evidence.p_on_any_split_with(count) if evidence.luck else math.nan)
        margin = each.margin
        equivalent.append(evidence.p_equivalent_with(count, margin, test) if margin else math.nan)
    different, on_any_split, equivalent = holm(different), holm(on_any_split), holm(equivalent)
    undecided = sum(p >= LEVEL for p in different)
    return [
        Finding(each, test, different[at], on_any_split[at], equivalent[at], undecided)
        for at, each in enumerate(family)
    ]
