"""Made-up sweeps, judged by the very code that judges real ones."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from multiact.results.cells import Cell
from multiact.results.overall import overall_of
from multiact.results.seeding import next_round
from multiact.results.summary import Summary, summarise
from multiact.results.table import Table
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


def cells_of(scores: np.ndarray, counts: Sequence[int], rule="plain", columns=1) -> list[Cell]:
    """The rows of `scores` fill one column after another. The first in each is its baseline."""
    cells = []
    for row, count in enumerate(counts):
        column, place = divmod(row, len(scores) // columns)
        names = {"dataset": f"set {column:03}", "architecture": None, "scheme": f"row {place:03}"}
        runs = [
            Record("", "", seed, {}, Result("done", scores={"test_accuracy": score}), NOWHERE)
            for seed, score in enumerate(scores[row, :count].tolist())
        ]
        cells.append(Cell(str(row), names | {"scheme.rule": rule}, runs, 0, (ACCURACY,)))
    return cells


def verdicts_in(summary: Summary) -> list[str]:
    """The table's, and then those of the overall answer."""
    verdicts = [row.verdict for row in summary.rows if row.baseline is not row]
    overall = overall_of(Table(summary)) if len(summary.columns()) > 1 else None
    return verdicts + ([row.finding.verdict for row in overall.rows] if overall else [])


def fixed_verdicts(scores, seeds: int, margin=None, rule="plain", columns=1) -> list[str]:
    cells = cells_of(scores, [seeds] * len(scores), rule, columns)
    return verdicts_in(summarise(cells, Question(margin=margin)))


def auto_verdicts(scores, margin=None, rule="plain", columns=1) -> tuple[list[str], int]:
    """And the number of runs. Each row may take as many seeds as it has scores."""
    question, counts = Question(margin=margin, is_sequential=True), [FIRST_SEEDS] * len(scores)
    while True:
        cells = cells_of(scores, counts, rule, columns)
        still_open, counts = next_round(cells, question, scores.shape[1])
        if not still_open:
            return verdicts_in(summarise(cells, question)), sum(counts)


def names_a_winner(verdicts: Sequence[str]) -> bool:
    return "better" in verdicts or "worse" in verdicts
