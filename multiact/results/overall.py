"""One answer for each row of a table that has several columns: its mean difference across them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multiact.results.comparing import differences, is_irregular, step_of
from multiact.results.rows import SAME, Row, shared_seeds
from multiact.results.table import Column, Table
from multiact.spec.grouping import grouped
from multiact.statistics.evidence import Evidence, SplitLuck
from multiact.statistics.verdicts import Comparison, Finding, judged
from multiact.tasks.metrics import Metric

# For columns whose units cannot be added: the gain in % of the baseline's mean.
RELATIVE_GAIN = Metric("relative_gain", higher_is_better=True, unit="%")


@dataclass(frozen=True)
class OverallRow:
    label: str
    rows: list[Row]  # one in each column
    finding: Finding


@dataclass(frozen=True)
class Overall:
    """The columns count as given: it says nothing of a data set or a setting that is not there."""

    columns: list[Column]
    metric: Metric
    rows: list[OverallRow]


def overall_of(table: Table) -> Overall | None:
    columns = [each for each in table.columns if any(row.finding for row in each.rows.values())]
    if len(columns) < 2:
        return None
    metric = _common_metric(columns)
    margin = None if metric is RELATIVE_GAIN else table.summary.question.margin
    found: dict[str, tuple[list[Row], Comparison]] = {}
    for label in table.labels:
        rows = [column.rows[label] for column in columns if label in column.rows]
        is_compared = [bool(row.finding) or row.verdict == SAME for row in rows]
        is_everywhere = len(rows) == len(columns) and all(is_compared)
        is_tested = is_everywhere and any(row.finding for row in rows)
        if is_tested and (evidence := _evidence(rows, metric)):
            found[label] = rows, Comparison(evidence, metric.higher_is_better, margin)
    # An overall test is one more chance of a false verdict, so it is adjusted with the table's.
    singles = table.summary.comparisons
    family = [*singles, *(comparison for _, comparison in found.values())]
    findings = judged(family, table.summary.test)[len(singles) :]
    overall = [
        OverallRow(label, found[label][0], finding)
        for label, finding in zip(found, findings, strict=True)
    ]
    return Overall(columns, metric, overall) if overall else None


def _common_metric(columns: Sequence[Column]) -> Metric:
    rows = [next(iter(column.rows.values())) for column in columns]
    metric, is_one_data_set = rows[0].metric, len({row.cell.data for row in rows}) == 1
    has_one_scale = is_one_data_set or math.isfinite(metric.highest)
    return metric if has_one_scale and all(row.metric == metric for row in rows) else RELATIVE_GAIN


def _evidence(rows: Sequence[Row], metric: Metric) -> Evidence | None:
    """Seed by seed, since a seed's luck may be the same in several columns."""
    pairs = [(row, row.baseline) for row in rows if row.baseline]
    seeds = shared_seeds(each for pair in pairs for each in pair)
    weights = {row: _weight(row, baseline, metric) / len(pairs) for row, baseline in pairs}
    if len(seeds) < 2 or not all(map(math.isfinite, weights.values())):
        return None
    means = np.sum([weights[row] * differences(row, base, seeds) for row, base in pairs], axis=0)
    step = math.hypot(*(weights[row] * step_of(row, baseline) for row, baseline in pairs))
    is_odd = any(is_irregular(each, step_of(*pair)) for pair in pairs for each in pair)
    return Evidence.paired(means, step, is_odd, _split_luck(weights))


def _weight(row: Row, baseline: Row, metric: Metric) -> float:
    if metric is not RELATIVE_GAIN:
        return 1.0
    size = abs(baseline.score.mean)
    return row.metric.merit(100 / size) if size else math.inf


def _split_luck(weights: dict[Row, float]) -> SplitLuck | None:
    """Columns on the same data are taken to share all of their luck, and others none."""
    lucks = {}
    for row in weights:
        if row.finding:
            if (luck := row.finding.comparison.evidence.luck) is None:
                return None
            lucks[row] = luck
    spreads = [
        sum(abs(weights[row]) * math.sqrt(lucks[row].of_samples) for row in alike)
        for alike in grouped(lucks, lambda row: row.cell.data)
    ]
    return SplitLuck(math.hypot(*spreads) ** 2, 0.0, min(luck.samples for luck in lucks.values()))
