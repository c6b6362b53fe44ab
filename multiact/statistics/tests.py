"""Two ways to test a mean: once, or as often as one likes while seeds are added."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, logsumexp, stdtr, stdtrit

LEVEL = 0.05
Numbers = NDArray[np.float64]
_SUMS_IN_A_SIGN_FLIP_TEST = 20_000_000


class Test(Protocol):
    """`t` is a mean over its standard error, from `count` values. Both may be arrays."""

    def two_sided(self, t: Any, count: Any) -> Any: ...

    def one_sided(self, t: Any, count: Any) -> Any:
        """Against a true mean of 0 or less."""

    def critical_t(self, count: float) -> float:
        """Half the width of a 95% interval, in standard errors."""

    def sign_flips(self, values: Numbers) -> float:
        """Against values that are as likely to have one sign as the other, whatever their sizes."""


class FixedSeeds:
    """Student's t-test, for a number of seeds that was chosen beforehand."""

    def two_sided(self, t: Any, count: Any) -> Any:
        return 2 * stdtr(count - 1, -np.abs(t))

    def one_sided(self, t: Any, count: Any) -> Any:
        return stdtr(count - 1, -t)

    def critical_t(self, count: float) -> float:
        return float(stdtrit(count - 1, 1 - LEVEL / 2))

    def sign_flips(self, values: Numbers) -> float:
        values = values[values != 0]
        if not len(values):
            return 1.0
        # Sizes are rounded up to whole steps, so that every choice of signs can be counted. Any
        # sizes that ignore the signs give an exact test.
        steps = max(1, min(1000, _SUMS_IN_A_SIGN_FLIP_TEST // len(values) ** 2))
        sizes = np.ceil(np.abs(values) / np.abs(values).max() * steps).astype(int)
        smaller_side = min(sizes[values > 0].sum(), sizes[values < 0].sum())
        chances = np.zeros(smaller_side + 1)  # of each sum of the sizes on one side, up to that
        chances[0] = 1
        for size in sizes:
            chances[size:] += chances[:-size].copy()
            chances /= 2
        return min(1.0, 2 * float(chances.sum()))


class AnytimeValid:
    """Each p-value is 1 over a likelihood ratio that has mean 1 where there is no difference.

    By Ville's inequality, the chance that it ever falls below 5% is then at most 5%. The ratio is
    Gönen's Bayes factor for a t-test, whose true effect is drawn from a normal distribution.
    """

    # Precisions of that distribution, with their weights: one for effects that are plain from a
    # few seeds, and one for those about as large as the noise.
    _PRIORS = ((0.05, 0.25), (2.0, 0.75))
    _STAKES = (0.15, 0.4, 1.0, 2.5)

    def two_sided(self, t: Any, count: Any) -> Any:
        return self._p(
            np.logaddexp(self._log_ratio(t, count), self._log_ratio(-t, count)) - math.log(2)
        )

    def one_sided(self, t: Any, count: Any) -> Any:
        return self._p(self._log_ratio(t, count))

    def critical_t(self, count: float) -> float:
        return _critical_t(count)

    def sign_flips(self, values: Numbers) -> float:
        # A fair bet on each sign in turn, which multiplies the wealth by 1 + tanh(stake × value).
        # The stake levels off, so that one failed run does not make all other bets negligible.
        typical_so_far = np.abs(values).cumsum() / np.arange(1, len(values) + 1)
        scaled = values / np.where(typical_so_far > 0, typical_so_far, 1)
        stakes = np.array([*self._STAKES, *(-stake for stake in self._STAKES)])
        log_wealths = (math.log(2) + log_expit(2 * np.outer(stakes, scaled))).sum(axis=1)
        return float(self._p(logsumexp(log_wealths) - math.log(len(stakes))))

    def _log_ratio(self, t: Any, count: Any) -> Any:
        """For an effect that is positive."""
        freedom, t, terms = count - 1, np.clip(t, -1e9, 1e9), []
        for precision, weight in self._PRIORS:
            shrinkage = precision / (precision + count)
            shrunk = freedom + shrinkage * t**2
            either_sign = np.log(shrinkage) / 2 + count / 2 * np.log((freedom + t**2) / shrunk)
            is_positive = stdtr(count, t * np.sqrt((1 - shrinkage) * count / shrunk))
            terms.append(either_sign + np.log(np.maximum(2 * weight * is_positive, 1e-300)))
        return np.logaddexp(*terms)

    def _p(self, log_ratio: Any) -> Any:
        return np.exp(-np.maximum(log_ratio, 0))


@cache
def _critical_t(count: float) -> float:
    candidates = np.geomspace(2, 1000, 20_000)
    rejected = candidates[AnytimeValid().two_sided(candidates, count) < LEVEL]
    return float(rejected[0]) if len(rejected) else math.inf


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding is at most the level. NaN is no test."""
    given = np.asarray(p_values, float)
    order = np.argsort(given, kind="stable")[: np.count_nonzero(~np.isnan(given))]
    adjusted = np.full(len(given), math.nan)
    scaled = given[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return [float(p) for p in adjusted]
