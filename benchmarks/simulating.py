"""Made-up sweeps, judged by the very code that judges real ones."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from multiact.results.cells import Cell
from multiact.results.seeding import next_round
from multiact.results.summary import summarise
from multiact.runs.record import Record, Result
from multiact.runs.sweeps import Question
from multiact.spec.rounds import FIRST_SEEDS
from multiact.tasks.metrics import ACCURACY

NOWHERE = Path()
Noise = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]  # of [rows, seeds]


def normal(random, shape):
    return random.normal(size=shape)


def two_humped(random, shape):
    return random.normal(size=shape) - 30 * (random.random(shape) < 0.5)


def rare_failures(random, shape):
    return random.normal(size=shape) - 50 * (random.random(shape) < 0.1)


def opposite_draws(random, shape):
    """As when a seed gives the baseline one network of two, and each row the other."""
    draws = np.tile(random.random(shape[1]) < 0.5, (shape[0], 1))
    draws[0] = ~draws[0]
    return random.normal(size=shape) - 30 * draws


def cells_of(scores: np.ndarray, counts: Sequence[int], rule: str = "plain") -> list[Cell]:
    """The first row of `scores` is the baseline."""
    cells = []
    for row, count in enumerate(counts):
        names = {"dataset": "made up", "architecture": None, "scheme": f"row {row:03}"}
        runs = [
            Record("", "", seed, {}, Result("done", scores={"test_accuracy": score}), NOWHERE)
            for seed, score in enumerate(scores[row, :count].tolist())
        ]
        cells.append(Cell(str(row), names | {"scheme.rule": rule}, runs, 0, (ACCURACY,)))
    return cells


def fixed_verdicts(scores, seeds: int, margin=None, rule="plain") -> list[str]:
    cells = cells_of(scores, [seeds] * len(scores), rule)
    return [row.verdict for row in summarise(cells, Question(margin=margin)).rows[1:]]


def auto_verdicts(scores, margin=None, rule="plain") -> tuple[list[str], int]:
    """And the number of runs. Each row may take as many seeds as it has scores."""
    question, counts = Question(margin=margin, is_sequential=True), [FIRST_SEEDS] * len(scores)
    while True:
        cells = cells_of(scores, counts, rule)
        still_open, counts = next_round(cells, question, scores.shape[1])
        if not still_open:
            return [row.verdict for row in summarise(cells, question).rows[1:]], sum(counts)


def names_a_winner(verdicts: Sequence[str]) -> bool:
    return "better" in verdicts or "worse" in verdicts
