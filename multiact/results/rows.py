"""A cell's scores in the metric that was asked for."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from multiact.results.cells import Cell
from multiact.runs.record import PREDICTIONS, Record
from multiact.runs.scoring import counted_scores, worst_score
from multiact.spec.grouping import grouped
from multiact.statistics.evidence import Estimate, mean_with_interval
from multiact.statistics.verdicts import Finding
from multiact.tasks.metrics import ACCURACY, LOSS, Metric, check_offered
from multiact.tasks.task import Answers

PUBLISHED = Path(__file__).with_name("published.csv")
BASELINE, SAME = "baseline", "same network"


@dataclass(eq=False)
class Row:
    cell: Cell
    metric: Metric
    scores: dict[int, float]  # on the test split, by seed
    validations: dict[int, float]
    selected: bool = True  # false for the settings that tuning passed over
    at_edge: tuple[str, ...] = ()  # the tuned settings whose chosen value is the least or greatest
    same_as: "Row | None" = None
    baseline: "Row | None" = None
    finding: Finding | None = None
    untested_delta: Estimate = field(default_factory=Estimate)

    @property
    def verdict(self) -> str:
        if self.baseline is self:
            return BASELINE
        if self.baseline and self.network is self.baseline.network:
            return SAME
        return self.finding.verdict if self.finding else ""

    @property
    def delta(self) -> Estimate:
        return self.finding.delta if self.finding else self.untested_delta

    @property
    def network(self) -> "Row":
        """The row that stands for all those that are this same network."""
        return self.same_as or self

    @cached_property
    def score(self) -> Estimate:
        mean, low, high = mean_with_interval(list(self.scores.values()))[0]
        low, high = np.clip([low, high], self.metric.lowest, self.metric.highest).tolist()
        return Estimate(mean, low, high)

    @cached_property
    def std(self) -> float:
        return mean_with_interval(list(self.scores.values()))[1]

    @property
    def validation(self) -> float:
        return fmean(self.validations.values()) if self.validations else math.nan

    @property
    def unscored(self) -> int:
        """How many runs were stored before the metric existed."""
        return len(self.cell.finished) - len(self.scores)

    @property
    def has_diverged_runs(self) -> bool:
        return any(run.is_lost("test", self.metric) for run in self.cell.finished)

    @property
    def answering(self) -> list[Record]:
        """The runs whose answer to each test sample is stored, and counts."""
        runs = (run for run in self.cell.finished if run.seed in self.scores)
        return [run for run in runs if run.has(PREDICTIONS)]

    @cached_property
    def vote(self) -> float:
        voters = [run for run in self.answering if not run.is_lost("test", self.metric)]
        if not voters or self.metric is LOSS:
            return math.nan
        task, targets = voters[0].task, voters[0].test_answers().targets
        winners = task.vote(run.test_answers().predictions for run in voters)
        return task.score(self.metric, Answers(winners, targets))

    @property
    def published(self) -> float:
        return _published().get(self.cell.id, math.nan) if self.metric is ACCURACY else math.nan

    @property
    def share_under_80(self) -> float:
        scores = [run.score("test", ACCURACY) or 0 for run in self.cell.finished]
        return 100 * sum(score < 80 for score in scores) / len(scores) if scores else math.nan


def rows_of(cells: Sequence[Cell], metric_name: str | None) -> list[Row]:
    """A metric that only some of the tasks have applies to those."""
    check_offered(metric_name, {metric.name for cell in cells for metric in cell.metrics})
    rows = {}
    for alike in grouped(cells, lambda cell: cell.data):
        offered = next((cell.metrics for cell in alike if cell.metrics), (ACCURACY,))
        metric = next((each for each in offered if each.name == metric_name), offered[0])
        runs = [run for cell in alike for run in cell.finished]
        worst = {split: worst_score(runs, split, metric) for split in ("test", "validation")}
        for cell in alike:
            scores = counted_scores(cell.finished, "test", metric, worst["test"])
            validations = counted_scores(cell.finished, "validation", metric, worst["validation"])
            rows[id(cell)] = Row(cell, metric, scores, validations)
    return [rows[id(cell)] for cell in cells]


def shared_seeds(rows: Iterable[Row]) -> list[int]:
    return sorted(set.intersection(*(set(row.scores) for row in rows)))


@cache
def _published() -> dict[str, float]:
    """By experiment id, so that a figure stands only beside its source's own set-up."""
    with PUBLISHED.open(encoding="utf-8") as file:
        return {line["experiment_id"]: float(line["score"]) for line in csv.DictReader(file)}
