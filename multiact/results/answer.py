"""The answer in words: a sentence or two for a paper, and then what it leaves open."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from multiact.results.overall import RELATIVE_GAIN, Overall
from multiact.results.rows import BASELINE, SAME, Row
from multiact.results.table import Table
from multiact.results.wording import joined, number, span
from multiact.statistics.evidence import Estimate, rate_of_unseen_failures
from multiact.statistics.verdicts import (
    BETTER,
    EQUIVALENT,
    MOST_SEEDS_FORESEEN,
    UNCLEAR,
    WORSE,
    Finding,
)
from multiact.tasks.metrics import Metric

_LINKS = {BETTER: "than", WORSE: "than", EQUIVALENT: "to", UNCLEAR: "from"}
_TURNED = {BETTER: WORSE, WORSE: BETTER}
_MOST_NAMED, _MOST_WITH_FIGURES = 4, 3


@dataclass(frozen=True)
class Answer:
    sentences: str
    limits: list[str]

    def __str__(self) -> str:
        return "\n".join([self.sentences, *self.limits])


class _Claim(NamedTuple):
    label: str
    finding: Finding
    size: float  # of the baseline's score, which sets the decimals


def answer_of(table: Table, overall: Overall | None) -> Answer:
    columns = [each for each in table.columns if any(row.finding for row in each.rows.values())]
    if not columns:
        return Answer(_why_there_is_none(table), [])
    tested = {
        label if len(columns) == 1 else f"{label} on {column.name}": row
        for column in columns
        for label, row in column.rows.items()
        if row.finding
    }
    rows = list(tested.values())
    if len(columns) == 1:
        claims = [_Claim(k, r.finding, _size(r)) for k, r in tested.items() if r.finding]
        sentences = [_sentence(f"On {columns[0].name}", claims, rows[0].metric, table)]
    elif overall:
        names = [column.name for column in overall.columns]
        where = joined(names) if len(names) <= _MOST_NAMED else f"the table's {len(names)} columns"
        claims = [_Claim(each.label, each.finding, _size(each.rows[0])) for each in overall.rows]
        sentences = [_sentence(f"Averaged over {where}", claims, overall.metric, table)]
    else:
        sentences = []
    if len(columns) > 1:
        sentences.append(_tally(tested, table))
    return Answer(" ".join(sentences), list(_limits(tested, table)))


def _sentence(where: str, claims: Sequence[_Claim], metric: Metric, table: Table) -> str:
    seeds = span([claim.finding.comparison.evidence.count for claim in claims])
    measure = "the relative gain" if metric is RELATIVE_GAIN else f"test {metric.title}"
    question, baseline, clauses = table.summary.question, _baseline_of(table), list[str]()
    is_focused = bool(question.focus)
    for verdict, link in _LINKS.items():
        own = [each for each in claims if _verdict(each.finding, is_focused) == verdict]
        if not own:
            continue
        own.sort(key=lambda each: metric.merit(each.finding.delta.mean), reverse=not is_focused)
        # In a long list, only the leading row has its figures.
        shown = len(own) if len(claims) <= _MOST_WITH_FIGURES else int(not clauses)
        figures = [f" ({_figures(each, metric, is_focused)})" for each in own[:shown]]
        figures += [""] * (len(own) - shown)
        names = [each.label + text for each, text in zip(own, figures, strict=True)]
        said = f"{verdict} {link}"
        if verdict == EQUIVALENT:
            said = f"equivalent, within {question.margin:g}{_unit_of_a_difference(metric)}, to"
        if is_focused:
            subject = "" if clauses else f"{baseline} is "
            clauses.append(f"{subject}{said} {joined(names, _MOST_NAMED)}")
        elif len(own) == 1:
            clauses.append(f"{own[0].label} is {said} {baseline}{figures[0]}")
        else:
            clauses.append(f"{joined(names, _MOST_NAMED)} are {said} {baseline}")
    listed = "; and ".join(filter(None, ["; ".join(clauses[:-1]), clauses[-1]]))
    return f"{where}, by {measure} over {seeds} seeds, {listed}."


def _verdict(finding: Finding, is_focused: bool) -> str:
    """A row's verdict is on that row. With a focus, the sentence is about the focus."""
    return _TURNED.get(finding.verdict, finding.verdict) if is_focused else finding.verdict


def _figures(claim: _Claim, metric: Metric, is_focused: bool) -> str:
    finding = claim.finding
    delta = finding.delta_on_any_split if finding.holds_on_this_split_only else finding.delta
    if is_focused:
        delta = Estimate(-delta.mean, -delta.high, -delta.low)
    mean, low, high = (number(each, metric, claim.size, signed=True) for each in delta)
    return f"{mean}{_unit_of_a_difference(metric)}, 95% interval {low} to {high}"


def _unit_of_a_difference(metric: Metric) -> str:
    if metric is RELATIVE_GAIN:
        return "%"
    return " points" if metric.unit == "%" else ""


def _tally(tested: dict[str, Row], table: Table) -> str:
    is_focused, baseline = bool(table.summary.question.focus), _baseline_of(table)
    findings = {name: row.finding for name, row in tested.items() if row.finding}
    counts = Counter(_verdict(finding, is_focused) for finding in findings.values())
    found = [verdict for verdict in _LINKS if counts[verdict]]
    if is_focused:
        parts = joined([f"{verdict} in {counts[verdict]:,}" for verdict in found])
        text = f"Of the {len(findings):,} single comparisons, {baseline} is {parts}"
    else:
        parts = joined([f"{counts[verdict]:,} {verdict}" for verdict in found])
        text = f"The {len(findings):,} single comparisons with {baseline} give {parts}"
    if not is_focused and 0 < counts[BETTER] <= min(_MOST_NAMED, len(findings) - 1):
        winners = [name for name, finding in findings.items() if finding.verdict == BETTER]
        text += f"; the better {'is' if len(winners) == 1 else 'are'} {joined(winners)}"
    return f"{text}."


def _limits(tested: dict[str, Row], table: Table) -> Iterator[str]:
    findings = {name: row.finding for name, row in tested.items() if row.finding}
    fewest = round(min(finding.comparison.evidence.count for finding in findings.values()))
    yield (
        f"{fewest:,} seeds cannot exclude a failure that they have not shown in up to "
        f"{rate_of_unseen_failures(fewest):.2g}% of runs."
    )
    unclear = {name: each for name, each in findings.items() if each.verdict == UNCLEAR}
    if lucky := [name for name, each in unclear.items() if each.holds_on_this_split_only]:
        yield (
            f"The seeds agree on {joined(lucky, _MOST_NAMED)}, but the luck of the test split "
            "could explain that."
        )
    needed = {name: each.more_seeds for name, each in unclear.items()}
    within_reach = sorted((name for name in needed if needed[name] > 0), key=needed.__getitem__)
    if within_reach:
        items = [f"{name} with about {needed[name]:,.0f} more" for name in within_reach]
        items[0] += " seed" if needed[within_reach[0]] == 1 else " seeds"
        shown = joined(items[:_MOST_WITH_FIGURES])
        rest = " (summary.csv has the rest)" * (len(items) > _MOST_WITH_FIGURES)
        yield f"If the differences stay as they are, one could settle {shown}{rest}."
        if not table.summary.question.is_sequential:
            remedy = "the sequential tests" if table.rows[0].cell.is_foreign else "seed=auto"
            yield f"Adding seeds until a verdict appears invites a false one: use {remedy}."
    if beyond := [name for name in needed if math.isnan(needed[name])]:
        remedy = "a larger margin" if table.summary.question.margin else "a margin"
        yield (
            f"At these differences, not even {MOST_SEEDS_FORESEEN:,} seeds would settle "
            f"{joined(beyond, _MOST_NAMED)}: that takes {remedy}, or more test data."
        )
    if any(finding.comparison.evidence.luck is None for finding in findings.values()):
        yield "Without a score for each test sample, the luck of the test split is not tested."


def _why_there_is_none(table: Table) -> str:
    scored = [(c, label, row) for c in table.columns for label, row in c.rows.items() if row.scores]
    if not scored:
        return "No run has a score, so there is no answer."
    if len(scored) == 1:
        ((column, label, row),) = scored
        mean, low, high = (number(each, row.metric, row.score.mean) for each in row.score)
        interval = f" over {len(row.scores):,} seeds (95% interval {low} to {high})" if low else ""
        score = f"a test {row.metric.title} of {mean}{row.metric.unit}{interval}"
        return f"On {column.name}, {label} has {score}. There is nothing to compare it with."
    verdicts = {row.verdict for _, _, row in scored}
    if verdicts == {BASELINE, SAME}:
        return "Every row is the same network as its baseline, so there is nothing to test."
    if verdicts == {BASELINE}:
        return "Each column has one row, so nothing is compared: `compare` can choose the rows."
    return "There is no answer yet: that takes five or more seeds that the rows have in common."


def _baseline_of(table: Table) -> str:
    labels = {table.label_of(row.baseline) for row in table.rows if row.finding and row.baseline}
    return labels.pop() if len(labels) == 1 else "the baseline"


def _size(row: Row) -> float:
    return (row.baseline or row).score.mean
