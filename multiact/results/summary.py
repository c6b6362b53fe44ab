"""The summary: for each cell its score, and how it compares with its baseline."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean

from multiact.errors import InputError, unknown
from multiact.results import statistics
from multiact.results.cells import Cell, Order, identifying_keys
from multiact.results.statistics import LEVEL, Estimate
from multiact.spec.grouping import grouped
from multiact.tasks.classification import Task
from multiact.tasks.metrics import Metric

PUBLISHED = Path(__file__).with_name("published.csv")
BETTER, WORSE, UNCLEAR = "better", "worse", "not distinguishable"
BASELINE, SAME = "baseline", "same network"


@dataclass(eq=False)
class Row:
    cell: Cell
    score: Estimate  # on the test split
    validation: float
    vote: float
    step: float  # by which one test sample can change the score
    published: float
    selected: bool = True  # false for the settings that tuning passed over
    at_edge: bool = False
    same_as: "Row | None" = None
    baseline: "Row | None" = None
    delta: Estimate = field(default_factory=Estimate)
    p_adjusted: float = math.nan

    @property
    def scheme(self) -> str:
        return str(self.cell.settings["scheme"])

    @property
    def verdict(self) -> str:
        if self.baseline is self:
            return BASELINE
        if self.baseline and self.network is self.baseline.network:
            return SAME
        if math.isnan(self.p_adjusted):
            return ""
        if self.p_adjusted >= LEVEL:
            return UNCLEAR
        return BETTER if Task.metric.merit(self.delta.mean) > 0 else WORSE

    @property
    def network(self) -> "Row":
        """The row that stands for all those that are this same network."""
        return self.same_as or self

    @property
    def share_under_80(self) -> float:
        scores = self.cell.scores("test").values()
        return 100 * sum(score < 80 for score in scores) / len(scores) if scores else math.nan


@dataclass(frozen=True)
class Summary:
    rows: list[Row]
    keys: list[str]
    tuned: Sequence[str]
    order: Order
    metric: Metric = Task.metric

    def is_tuned(self, key: str) -> bool:
        """Tuning a group, such as `training`, tunes all that its options differ in."""
        follows_a_knob = key == "architecture.layers" and any(
            knob in self.tuned for knob in ("architecture.width", "architecture.depth")
        )
        return follows_a_knob or any(f"{key}.".startswith(f"{each}.") for each in self.tuned)

    @property
    def scheme_keys(self) -> list[str]:
        return [key for key in self.keys if key.startswith("scheme") and not self.is_tuned(key)]

    @property
    def context_keys(self) -> list[str]:
        return [key for key in self.keys if not key.startswith("scheme") and not self.is_tuned(key)]

    def contexts(self) -> list[list[Row]]:
        """The rows that differ in their scheme alone: a column of the table."""
        keys = self.context_keys
        return grouped(
            (row for row in self.rows if row.selected), lambda row: row.cell.values(keys)
        )


def summarise(
    cells: Sequence[Cell], baseline: str | None, tune: Sequence[str], order: Order
) -> Summary:
    summary = Summary([], identifying_keys(cells), tune, order)
    schemes = list(dict.fromkeys(cell.settings["scheme"] for cell in cells))
    keys = sorted(summary.keys, key=lambda key: (summary.is_tuned(key), key.startswith("scheme")))
    summary.rows.extend(map(_row, sorted(cells, key=lambda cell: order.ranks(cell, keys))))
    if tune:
        _select(summary)
    for rows in summary.contexts():
        _mark_same_networks(rows)
        _compare(
            rows, [baseline] if baseline else ["vanilla", "relu", *schemes], summary.scheme_keys
        )
    # One test for each distinct network, however many names it has.
    tested = [row for row in summary.rows if not math.isnan(row.delta.p)]
    tests = grouped(tested, lambda row: (row.network, row.baseline))
    for rows, p in zip(tests, statistics.holm([rows[0].delta.p for rows in tests]), strict=True):
        for row in rows:
            row.p_adjusted = p
    return summary


def _row(cell: Cell) -> Row:
    score = statistics.estimate(list(cell.scores("test").values()))
    validations = cell.scores("validation").values()
    validation = fmean(validations) if validations else math.nan
    vote = step = math.nan
    if cell.finished:
        task, (_, targets) = cell.finished[0].task, cell.finished[0].test_answers()
        step = task.step_of_score(len(targets))
        if voters := cell.with_status("done"):
            ballots = (run.test_answers()[0] for run in voters)
            vote = task.score(task.vote(ballots, len(targets)), targets)
    return Row(cell, score, validation, vote, step, _published().get(cell.id, math.nan))


@cache
def _published() -> dict[str, float]:
    """By experiment id, so that a figure stands only beside its source's own set-up."""
    with PUBLISHED.open(encoding="utf-8") as file:
        return {line["experiment_id"]: float(line["score"]) for line in csv.DictReader(file)}


def _select(summary: Summary) -> None:
    """Of the rows that differ in tuned settings alone, keep the best on validation data."""
    tune = summary.tuned
    for key in tune:
        if not any(key in row.cell.settings for row in summary.rows):
            raise unknown("setting to tune", key, summary.keys)
    others = [key for key in summary.keys if not summary.is_tuned(key)]
    for rivals in grouped(summary.rows, lambda row: row.cell.values(others)):
        scores = _on_shared_seeds(rivals)
        if len(rivals) > 1 and not scores and any(row.cell.finished for row in rivals):
            raise InputError(f"tuning {tune[0]} needs runs with a validation split")
        best = max(scores, key=lambda row: summary.metric.merit(scores[row]), default=rivals[0])
        for row in rivals:
            row.selected = row is best
        for key in tune:
            tried = {row.cell.settings.get(key, "") for row in scores}
            if len(tried) > 1 and all(type(value) in (int, float) for value in tried):
                best.at_edge |= best.cell.settings[key] in (min(tried), max(tried))


def _on_shared_seeds(rivals: Sequence[Row]) -> dict[Row, float]:
    """Mean validation scores that can be compared.

    A setting with no more than half of the others' seeds is no candidate. It could win by luck,
    and would shrink the shared seeds, or the later test, to its own few.
    """
    by_seed = {row: row.cell.scores("validation") for row in rivals}
    most = max(map(len, by_seed.values()))
    candidates = {row: scores for row, scores in by_seed.items() if len(scores) > most / 2}
    shared = set.intersection(*map(set, candidates.values())) if candidates else set()
    return {
        row: fmean(scores[seed] for seed in sorted(shared or scores))
        for row, scores in candidates.items()
    }


def _mark_same_networks(rows: Sequence[Row]) -> None:
    finished = [row for row in rows if row.cell.finished]
    for twins in grouped(finished, _networks_by_seed):
        # A plain activation describes the network best.
        plain = min(twins, key=lambda row: row.cell.settings["scheme.rule"] != "plain")
        for row in twins:
            row.same_as = None if row is plain else plain


def _networks_by_seed(row: Row) -> tuple[tuple[int, str | None], ...]:
    return tuple((run.seed, run.result.network) for run in row.cell.finished)


def _compare(rows: Sequence[Row], preferred: Sequence[str], scheme_keys: Sequence[str]) -> None:
    present = {row.scheme for row in rows}
    name = next((name for name in preferred if name in present), None)
    baselines = {row.cell.values(scheme_keys[1:]): row for row in rows if row.scheme == name}
    for row in rows if baselines else ():
        first = next(iter(baselines.values()))
        same_settings = baselines.get(row.cell.values(scheme_keys[1:]), first)
        baseline = row.baseline = first if row.scheme == name else same_settings
        if row is baseline or not (row.cell.finished and baseline.cell.finished):
            continue
        ours, theirs = (each.cell.scores("test") for each in (row, baseline))
        same = row.network is baseline.network
        row.delta = Estimate(mean=0.0) if same else statistics.paired(ours, theirs, row.step)
