"""What the seeds, and the test samples, show of one difference."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from multiact.statistics.tests import LEVEL, FixedSeeds, Numbers, Test

FEWEST_ORDINARY_SEEDS = 5
_FEWEST_TO_SHOW_HUMPS = 8


class Estimate(NamedTuple):
    """A mean with its 95% interval. What too few values cannot give is NaN."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan


class SplitLuck(NamedTuple):
    """Two parts of the variance of a difference that was measured on one test split."""

    of_samples: float  # which another split would change, and which no number of seeds lessens
    of_chance: float  # the part of seed noise that falls on each sample by itself
    samples: int

    @classmethod
    def of(cls, differences: Iterable[Numbers]) -> Self:
        """From each seed's difference in score on each sample: a two-way analysis of variance."""
        total: Any = 0.0
        squares, seeds = 0.0, 0
        for each in differences:
            centred = each - each.mean()
            total, squares, seeds = total + centred, squares + float(centred @ centred), seeds + 1
        samples = len(total)
        if samples < 2:  # one sample says nothing of the next
            return cls(math.inf, 0.0, 2)
        between_samples = float(total @ total) / seeds
        residual = max(0.0, squares - between_samples) / (seeds - 1)
        scale = (samples - 1) * samples * seeds
        return cls(max(0.0, between_samples - residual) / scale, residual / scale, samples)


@dataclass(frozen=True)
class Evidence:
    mean: float
    error: float  # the standard error of that mean, from seed noise
    count: float  # of seeds; without pairs, as many as would give Welch's degrees of freedom
    irregular: Numbers | None = None  # the differences, where they may be far from normal
    luck: SplitLuck | None = None

    @classmethod
    def paired(
        cls,
        differences: Numbers,
        step: float,
        is_irregular: bool = False,
        luck: SplitLuck | None = None,
    ) -> Self:
        """`differences` are in the order of their seeds, and `step` is that of the score."""
        # A score moves in steps, so a few differences can be equal by luck, which would give
        # p = 0. The spread is never taken to be less than that of rounding to those steps.
        spread, count = max(float(differences.std(ddof=1)), step / math.sqrt(6)), len(differences)
        irregular = differences if is_irregular else None
        return cls(float(differences.mean()), spread / math.sqrt(count), count, irregular, luck)

    @classmethod
    def unpaired(cls, ours: Numbers, theirs: Numbers, step: float) -> Self:
        counts = np.array([len(ours), len(theirs)])
        variances = np.maximum([ours.var(ddof=1), theirs.var(ddof=1)], step**2 / 12) / counts
        freedom = _freedom(variances, counts) if variances.any() else math.inf
        # Capped at the fewer seeds, which are all that could have shown a rare outcome.
        count = min(freedom + 1, float(counts.min()))
        return cls(float(ours.mean() - theirs.mean()), math.sqrt(variances.sum()), count)

    def estimate(self, test: Test) -> Estimate:
        reach = test.critical_t(self.count) * self.error
        return Estimate(self.mean, self.mean - reach, self.mean + reach)

    def p_different(self, test: Test) -> float:
        p = float(self.p_different_with(self.count, test))
        return p if self.irregular is None else max(p, test.sign_flips(self.irregular))

    def p_different_with(self, count: Any, test: Test) -> Any:
        """With so many seeds, if the mean and the spread stayed as they are."""
        p = test.two_sided(_ratio(self.mean, self._error_with(count)), count)
        # Where runs fall into two groups, the good and the failed, a few seeds can put one
        # scheme wholly in each. This is the largest chance of that.
        by_luck = np.where(count < FEWEST_ORDINARY_SEEDS, 2 * 0.25**count, 0)
        return np.maximum(p, by_luck)

    def p_of_signs_with(self, count: Any, test: Test) -> Any:
        """Roughly what the sign-flip test would give, if further differences were like these."""
        assert self.irregular is not None
        z = _ratio(float(self.irregular.sum()), np.sqrt(np.square(self.irregular).sum()))
        return np.maximum(test.two_sided(z * np.sqrt(count / self.count), count), 2 * 0.5**count)

    def p_equivalent_with(self, count: Any, margin: float, test: Test) -> Any:
        """Against a true difference of at least `margin`, either way."""
        return test.one_sided(_ratio(margin - abs(self.mean), self._error_with(count)), count)

    def p_on_any_split_with(self, count: Any) -> Any:
        error, effective_count = self._with_split_luck(count)
        p = FixedSeeds().two_sided(_ratio(self.mean, error), effective_count)
        # More doubt cannot make a surer finding, though it may bring more degrees of freedom.
        return np.maximum(p, self.p_different_with(count, FixedSeeds()))

    def estimate_on_any_split(self, test: Test) -> Estimate:
        error, effective_count = self._with_split_luck(self.count)
        reach = FixedSeeds().critical_t(float(effective_count)) * float(error)
        reach = max(reach, test.critical_t(self.count) * self.error)
        return Estimate(self.mean, self.mean - reach, self.mean + reach)

    def _error_with(self, count: Any) -> Any:
        return self.error * np.sqrt(self.count / count)

    def _with_split_luck(self, count: Any) -> tuple[Any, Any]:
        assert self.luck is not None
        of_samples, of_chance, samples = self.luck
        of_seeds = max(self.error**2, of_chance, 1e-100) * self.count / count
        if math.isinf(of_samples):
            return math.inf, count
        return np.sqrt(of_seeds + of_samples), 1 + _freedom(
            [of_seeds, of_samples], [count, samples]
        )


def mean_with_interval(values: Sequence[float]) -> tuple[Estimate, float]:
    """And the standard deviation."""
    if len(values) < 2:
        return Estimate(*values), math.nan
    evidence = Evidence.paired(np.array(values), step=0)
    return evidence.estimate(FixedSeeds()), evidence.error * math.sqrt(len(values))


def has_two_humps(scores: Sequence[float], step: float) -> bool:
    """Whether one gap takes up most of their range. Under 1% of normal samples have such a gap."""
    if len(scores) < _FEWEST_TO_SHOW_HUMPS:
        return False
    gaps = np.diff(np.sort(scores))
    return bool(gaps.max() > max(0.75 * gaps.sum(), 3 * step))


def rate_of_unseen_failures(seeds: int) -> float:
    """In %: the highest rate at which something could happen that so many seeds have not shown."""
    return float(100 * (1 - LEVEL ** (1 / seeds)))


def _freedom(variances: Any, counts: Any) -> Any:
    """Satterthwaite's, for a sum of variances."""
    total = sum(variances)
    parts = zip(variances, counts, strict=True)
    return 1 / sum((variance / total) ** 2 / (count - 1) for variance, count in parts)


def _ratio(value: float, error: Any) -> Any:
    return value / np.maximum(error, 1e-100)
