"""The summary: for each cell its score, and how it compares with its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

from multiact.errors import InputError, unknown
from multiact.results import tuning
from multiact.results.cells import Cell
from multiact.results.comparing import differences, evidence_of
from multiact.results.layout import Layout
from multiact.results.rows import Row, rows_of, shared_seeds
from multiact.runs.sweeps import Question
from multiact.spec.grouping import grouped
from multiact.spec.rounds import FIRST_SEEDS
from multiact.statistics.evidence import Estimate
from multiact.statistics.tests import AnytimeValid, FixedSeeds, Test
from multiact.statistics.verdicts import Comparison, judged


@dataclass(frozen=True)
class Summary:
    rows: list[Row]
    layout: Layout
    question: Question

    @property
    def test(self) -> Test:
        return AnytimeValid() if self.question.is_sequential else FixedSeeds()

    @property
    def comparisons(self) -> list[Comparison]:
        """Each test in the table, once: rows that are the same network share a test."""
        findings = {id(row.finding): row.finding for row in self.rows if row.finding}
        return [finding.comparison for finding in findings.values()]

    def columns(self) -> list[list[Row]]:
        """The rows that differ in the compared setting alone."""
        keys, selected = self.layout.column_keys, (row for row in self.rows if row.selected)
        return grouped(selected, lambda row: row.cell.values(keys))


def summarise(cells: Sequence[Cell], question: Question) -> Summary:
    layout = Layout(cells, question)
    summary = Summary(rows_of(layout.sorted(cells), question.metric), layout, question)
    if question.tune:
        _tune(summary)
    baselines = layout.baselines(cells)
    for rows in summary.columns():
        if len({row.metric for row in rows if row.scores}) > 1:
            raise InputError(
                f"the rows of compare={layout.compared} have different metrics: choose metric=loss"
            )
        _mark_same_networks(rows)
        _find_baselines(rows, baselines, layout.row_keys)
    _compare(summary)
    return summary


def _tune(summary: Summary) -> None:
    layout, question = summary.layout, summary.question
    for key in question.tune:
        if not any(key in row.cell.settings for row in summary.rows):
            raise unknown("setting to tune", key, layout.keys)
    untuned = [*layout.column_keys, *layout.row_keys]
    for rivals in grouped(summary.rows, lambda row: row.cell.values(untuned)):
        tuning.select(rivals, question.tune, FIRST_SEEDS if question.is_sequential else None)


def _mark_same_networks(rows: Sequence[Row]) -> None:
    finished = [row for row in rows if row.cell.finished and not row.cell.is_foreign]
    for twins in grouped(finished, _networks_by_seed):
        # A plain activation describes the network best.
        plain = min(twins, key=lambda row: row.cell.rule != "plain")
        for row in twins:
            row.same_as = None if row is plain else plain


def _networks_by_seed(row: Row) -> tuple[tuple[int, str | None], ...]:
    return tuple((run.seed, run.result.network) for run in row.cell.finished)


def _find_baselines(rows: Sequence[Row], preferred: Sequence[object], keys: Sequence[str]) -> None:
    """If the baseline comes with several settings, a row meets the one that has its own."""
    compared, *settings = keys
    by_value = {row.cell.settings.get(compared): None for row in rows}
    present = [value for value in preferred if value in by_value]
    if not present:
        return
    candidates = [row for row in rows if row.cell.settings.get(compared) == present[0]]
    by_settings = {row.cell.values(settings): row for row in candidates}
    for row in rows:
        alike = by_settings.get(row.cell.values(settings), candidates[0])
        row.baseline = candidates[0] if row in candidates else alike
    # With seed=auto a baseline gains seeds that its twins do not need.
    for row in rows:
        assert row.baseline is not None
        ours, theirs = (set(_networks_by_seed(each)) for each in (row, row.baseline))
        if ours and ours < theirs and not row.cell.is_foreign:
            row.same_as = row.baseline.network


def _compare(summary: Summary) -> None:
    pairs = [(row, row.baseline) for row in summary.rows if row.baseline not in (None, row)]
    tested, family = [], []
    # One test for each distinct network, however many names it has.
    for alike in grouped(pairs, lambda pair: (pair[0].network, pair[1])):
        rows, baseline = [row for row, _ in alike], alike[0][1]
        assert baseline is not None
        is_the_baseline = rows[0].network is baseline.network
        evidence = None if is_the_baseline else evidence_of(rows[0].network, baseline)
        if evidence:
            tested.append(rows)
            direction = baseline.metric.higher_is_better
            family.append(Comparison(evidence, direction, summary.question.margin))
        elif seeds := shared_seeds([rows[0], baseline]):
            for row in rows:
                row.untested_delta = Estimate(float(differences(row, baseline, seeds).mean()))
    for rows, finding in zip(tested, judged(family, summary.test), strict=True):
        for row in rows:
            row.finding = finding
