"""When to keep weights, change the rate and stop: pure functions of the scores."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiact.spec.run import Score, Training


class Standing(NamedTuple):
    """Where a run is. `epoch` counts the finished epochs of the current rung."""

    rung: int = 0
    epoch: int = 0
    best_epoch: int = 0
    best_score: float = -math.inf


class Decision(NamedTuple):
    standing: Standing
    keep: bool = False  # remember the present weights
    restore: bool = False  # go back to the remembered weights, with a fresh optimizer
    finished: bool = False


def total_steps(training: Training, steps: int) -> int:
    """Of a run or a rung, if an epoch has so many `steps`."""
    return training.steps or training.epochs * steps


def decide(
    training: Training, standing: Standing, score: float, diverged: bool, steps: int = 1
) -> Decision:
    epoch = standing.epoch + 1
    out_of_epochs = diverged or epoch * steps >= total_steps(training, steps)
    if training.protocol == "fixed":
        return Decision(standing._replace(epoch=epoch), finished=out_of_epochs)
    keep = not diverged and score > standing.best_score
    best = (epoch, score) if keep else (standing.best_epoch, standing.best_score)
    if not out_of_epochs and epoch <= best[0] + training.patience:
        return Decision(Standing(standing.rung, epoch, *best), keep)
    nothing_kept = standing.rung == 0 and best[0] == 0
    last_rung = standing.rung + 1 == training.rungs
    return Decision(Standing(standing.rung + 1), keep, not nothing_kept, last_rung or nothing_kept)


def pessimistic_score(kind: Score, merits: NDArray[np.float64]) -> float:
    """The ladder's estimate of the test score, from the merit of each validation sample."""
    count, mean = len(merits), float(merits.mean())
    halves = float(min(merits[: count // 2].mean(), merits[count // 2 :].mean()))
    # The bootstrap's deviation, in closed form.
    deviation = math.sqrt(max(0.0, float(np.square(merits).mean()) - mean * mean) / count)
    return {
        "min_halves": halves,
        "bootstrap": mean - deviation,
        "min_halves_bootstrap": halves - deviation,
    }[kind]


def expected_epochs(training: Training, steps: int) -> float:
    """For the ladder a guess, which serves only to order work and to show progress."""
    if training.protocol == "fixed":
        return total_steps(training, steps) / steps
    return training.rungs * min(training.epochs, 2 * (training.patience + 1))


def rates(training: Training, standing: Standing, steps: int) -> NDArray[np.float64]:
    """The learning rate at each step of the coming epoch."""
    rate, warmup = training.lr / 10**standing.rung, training.warmup
    step, total = standing.epoch * steps + np.arange(steps), total_steps(training, steps)
    scheduled = _scheduled(training.schedule, rate, step - warmup, max(1, total - warmup))
    return np.where(step < warmup, rate * (step + 1) / max(1, warmup), scheduled)


def _scheduled(
    schedule: str, rate: float, step: NDArray[np.int64], total: int
) -> NDArray[np.float64]:
    if schedule == "constant":
        return np.full(len(step), rate)
    if schedule == "cosine":
        return _annealed(rate, 0, step / total)
    # One cycle, with the defaults of PyTorch's OneCycleLR. Momentum does not cycle.
    peak = max(0.3 * total - 1, 1e-9)
    rising = _annealed(rate / 25, rate, step / peak)
    falling = _annealed(rate, rate / 25e4, (step - peak) / (total - 1 - peak))
    return np.where(step <= peak, rising, falling)


def _annealed(start: float, end: float, progress: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.asarray(end + (start - end) * (1 + np.cos(np.pi * progress)) / 2)
