"""`seed=auto`: how many seeds each cell should have after the next round."""

from collections.abc import Sequence
from typing import NamedTuple

from multiact.results.cells import Cell
from multiact.results.summary import summarise
from multiact.runs.sweeps import Question
from multiact.spec.rounds import next_count
from multiact.statistics.verdicts import UNCLEAR


class Round(NamedTuple):
    open_comparisons: int
    counts: list[int]  # of seeds, for each cell


def next_round(cells: Sequence[Cell], question: Question, most_seeds: int) -> Round:
    """`cells` hold only the runs of the rounds so far, so nothing else in a store can sway it."""
    wanted, open_comparisons = {id(cell): len(cell.runs) for cell in cells}, 0
    for row in summarise(cells, question).rows:
        if row.verdict != UNCLEAR or row.baseline is None:
            continue
        pair = row.cell, row.baseline.cell
        shared = min(len(cell.runs) for cell in pair)
        has_failed = any(cell.with_status("failed") for cell in pair)  # and would fail again
        if shared < most_seeds and not has_failed:
            open_comparisons += 1
            for cell in pair:
                wanted[id(cell)] = max(wanted[id(cell)], next_count(shared, most_seeds))
    return Round(open_comparisons, [wanted[id(cell)] for cell in cells])
