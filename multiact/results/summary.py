"""The summary: for each cell its accuracy, and how it compares with its baseline."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from multiact.errors import InputError, unknown
from multiact.grouping import grouped
from multiact.results import statistics
from multiact.results.cells import Cell, identifying_keys, in_reading_order
from multiact.results.statistics import LEVEL, Estimate
from multiact.runs.store import PREDICTIONS

PUBLISHED = Path(__file__).with_name("published.csv")
BETTER, WORSE, UNCLEAR = "better", "worse", "not distinguishable"
BASELINE, SAME = "baseline", "same network"


@dataclass(eq=False)
class Row:
    cell: Cell
    accuracy: Estimate
    validation: float
    vote: float
    test_samples: int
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
        return UNCLEAR if self.p_adjusted >= LEVEL else BETTER if self.delta.mean > 0 else WORSE

    @property
    def network(self) -> "Row":
        """The row that stands for all those that are this same network."""
        return self.same_as or self

    @property
    def share_under_80(self) -> float:
        accuracies = self.cell.by_seed("test_accuracy").values()
        return 100 * sum(a < 80 for a in accuracies) / len(accuracies) if accuracies else math.nan


@dataclass(frozen=True)
class Summary:
    rows: list[Row]
    keys: list[str]
    tuned: Sequence[str]

    @property
    def scheme_keys(self) -> list[str]:
        return [key for key in self.keys if key.startswith("scheme") and key not in self.tuned]

    @property
    def context_keys(self) -> list[str]:
        return [key for key in self.keys if not key.startswith("scheme") and key not in self.tuned]

    def contexts(self) -> list[list[Row]]:
        """The rows that differ in their scheme alone: a column of the table."""
        keys = self.context_keys
        return grouped(
            (row for row in self.rows if row.selected), lambda row: row.cell.values(keys)
        )


def summarise(cells: Sequence[Cell], baseline: str | None, tune: Sequence[str]) -> Summary:
    keys = identifying_keys(cells)
    schemes = list(dict.fromkeys(cell.settings["scheme"] for cell in cells))
    ordered = in_reading_order(
        cells, sorted(keys, key=lambda k: (k in tune, k.startswith("scheme")))
    )
    summary = Summary([_row(cell) for cell in ordered], keys, tune)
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
    accuracy = statistics.estimate(list(cell.by_seed("test_accuracy").values()))
    validations = list(cell.by_seed("validation_accuracy").values())
    validation = (
        float(np.mean(validations)) if validations and None not in validations else math.nan
    )
    vote, labels = math.nan, cell.finished[0].array(PREDICTIONS)[1] if cell.finished else []
    voters = [run for run in cell.runs if run.result["status"] == "done"]
    if len(voters) == 1:
        vote = voters[0].result["test_accuracy"]
    elif voters:
        ballots = (run.array(PREDICTIONS)[0] for run in voters)
        winners = statistics.majority(ballots, voters[0].result["classes"])
        vote = 100 * int((winners == labels).sum()) / len(labels)
    return Row(cell, accuracy, validation, vote, len(labels), _published().get(cell.id, math.nan))


@cache
def _published() -> dict[str, float]:
    """By experiment id, so that a figure stands only beside its source's own set-up."""
    with PUBLISHED.open(encoding="utf-8") as file:
        return {line["experiment_id"]: float(line["accuracy"]) for line in csv.DictReader(file)}


def _select(summary: Summary) -> None:
    """Of the rows that differ in tuned settings alone, keep the best on validation data."""
    tune = summary.tuned
    for key in tune:
        if not any(key in row.cell.settings for row in summary.rows):
            raise unknown("setting to tune", key, summary.keys)
    others = [key for key in summary.keys if key not in summary.tuned]
    for rivals in grouped(summary.rows, lambda row: row.cell.values(others)):
        scored = [row for row in rivals if not math.isnan(row.validation)]
        if len(rivals) > 1 and not scored and any(row.cell.finished for row in rivals):
            raise InputError(f"tuning {tune[0]} needs runs with a validation split")
        best = max(scored, key=lambda row: row.validation, default=rivals[0])
        for row in rivals:
            row.selected = row is best
        for key in tune:
            tried = {row.cell.settings.get(key, "") for row in rivals}
            if len(tried) > 1 and all(type(value) in (int, float) for value in tried):
                best.at_edge |= best.cell.settings[key] in (min(tried), max(tried))


def _mark_same_networks(rows: Sequence[Row]) -> None:
    finished = [row for row in rows if row.cell.finished]
    for twins in grouped(finished, lambda row: tuple(row.cell.by_seed("network").items())):
        # A plain activation describes the network best.
        plain = min(twins, key=lambda row: row.cell.settings["scheme.rule"] != "plain")
        for row in twins:
            row.same_as = None if row is plain else plain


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
        ours, theirs = (each.cell.by_seed("test_accuracy") for each in (row, baseline))
        same = row.network is baseline.network
        row.delta = (
            Estimate(mean=0.0) if same else statistics.paired(ours, theirs, row.test_samples)
        )
