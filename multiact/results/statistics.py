"""Means, paired comparisons and their adjustment over seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.05


class Estimate(NamedTuple):
    """A mean with its 95% t interval. What too few values cannot give is NaN."""

    mean: float = math.nan
    std: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan  # two-sided, against a true mean of 0


def estimate(values: Sequence[float], least_std: float = 0.0) -> Estimate:
    count = len(values)
    if count < 2:
        return Estimate(*values)
    mean, std = float(np.mean(values)), float(np.std(values, ddof=1))
    error = max(std, least_std) / math.sqrt(count)
    margin = float(stdtrit(count - 1, 1 - LEVEL / 2)) * error
    p = 2 * float(stdtr(count - 1, -abs(mean) / error)) if error else float(mean == 0)
    return Estimate(mean, std, mean - margin, mean + margin, p)


def paired(ours: dict[int, float], theirs: dict[int, float], step: float) -> Estimate:
    """The difference in score, over the seeds that both have."""
    # A score moves in steps, so a few differences can be equal by luck, which would give p = 0.
    # The spread is never taken to be less than that of rounding to those steps.
    rounding = step / math.sqrt(6)
    return estimate([ours[seed] - theirs[seed] for seed in ours if seed in theirs], rounding)


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return [float(p) for p in adjusted]
