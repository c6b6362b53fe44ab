"""The paper-shaped table, as text that each format only has to escape and lay out."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from multiact.results import cells
from multiact.results.cells import Cell
from multiact.results.rows import BASELINE, Row, shared_seeds
from multiact.results.summary import Summary
from multiact.results.wording import joined, number, span
from multiact.runs.record import PLANE
from multiact.spec.grouping import grouped
from multiact.statistics.verdicts import BETTER, EQUIVALENT, WORSE
from multiact.tasks.metrics import R2, Metric

MARKS = {BETTER: "▲", WORSE: "▼", EQUIVALENT: "≈"}
SAME_MARK, EDGE_MARK = "≡", "*"
_MOST_IN_A_NOTE = 12


@dataclass(frozen=True)
class Column:
    heading: list[str]  # the data set, then what else sets this column apart
    rows: dict[str, Row]  # by label

    @property
    def csv_title(self) -> str:
        return " ".join(self.heading)

    @property
    def title(self) -> str:
        return " ".join(self._heading_for_readers())

    @property
    def short_heading(self) -> list[str]:
        dataset, *settings = self._heading_for_readers()
        return [dataset, *(re.sub(r"^architecture[.=]|^training[.=]", "", s) for s in settings)]

    @property
    def name(self) -> str:
        """For a sentence or a figure."""
        dataset, *settings = self.short_heading
        others = ", ".join(each.removeprefix("dataset.") for each in settings)
        return f"{dataset} ({others})" if others else dataset

    @property
    def metric(self) -> Metric:
        return max(self.rows.values(), key=lambda row: bool(row.scores)).metric

    def _heading_for_readers(self) -> list[str]:
        """The name of a user's file says more than its kind."""
        dataset, *settings = self.heading
        cell = next(iter(self.rows.values())).cell
        if dataset != cell.settings.get("dataset.source") or not cell.settings.get("dataset.path"):
            return self.heading
        paths = [each for each in settings if each.startswith("dataset.path=")]
        file = paths[0].partition("=")[2] if paths else cell.data_name
        return [file, *(each for each in settings if each not in paths)]


@dataclass(frozen=True)
class Line:
    label: str
    texts: list[str]
    verdicts: list[str]
    is_detail: bool = False


class Table:
    def __init__(self, summary: Summary, notes: Sequence[str] = ()) -> None:
        layout, columns = summary.layout, summary.columns()
        self.summary, self.row_keys = summary, layout.row_keys
        headings = _headings([rows[0].cell for rows in columns], layout.column_keys)
        self.rows = [row for rows in columns for row in rows]
        self.varying = {
            self._name(rows[0]): cells.varying_keys([row.cell for row in rows], self.row_keys[1:])
            for rows in grouped(self.rows, self._name)
        }
        ordered = sorted(self.rows, key=lambda row: layout.order.ranks(row.cell, self.row_keys))
        self.labels = {self.label_of(row): row for row in ordered}
        self.columns = [
            Column(heading, {self.label_of(row): row for row in rows})
            for heading, rows in zip(headings, columns, strict=True)
        ]
        counts = Counter(len(row.scores) for row in self.rows if row.scores)
        self.seeds = counts.most_common(1)[0][0] if counts else 0
        self.lines = list(self._lines())
        self.notes = [*self._notes_on_scores(), *self._notes_on_rows(), *notes]

    def label_of(self, row: Row) -> str:
        shown = {*self.varying[self._name(row)], *cells.departures(row.cell)}
        keys = [key for key in self.row_keys[1:] if key in shown]
        return " ".join([self._name(row), *_settings(row.cell.settings, keys)])

    def _name(self, row: Row) -> str:
        """A bare number would mean nothing in a sentence."""
        key = self.row_keys[0]
        value = row.cell.settings.get(key)
        return value if isinstance(value, str) else f"{key.rpartition('.')[2]}={value}"

    def _lines(self) -> Iterator[Line]:
        details: dict[str, Callable[[Row], str]] = {
            **{key: partial(_chosen, key) for key in self.summary.question.tune},
            "vote": _vote,
            "published": lambda row: "" if math.isnan(row.published) else f"{row.published:g}",
            "runs under 80%": lambda row: f"{row.share_under_80:.3g}%" if has_plane(row) else "",
        }
        for label in self.labels:
            rows = [column.rows.get(label) for column in self.columns]
            verdicts = [row.verdict if row else "" for row in rows]
            yield Line(label, [self._text(row) if row else "" for row in rows], verdicts)
            for name, describe in details.items():
                if any(texts := [describe(row) if row else "" for row in rows]):
                    yield Line(name, texts, [""] * len(rows), is_detail=True)

    def _text(self, row: Row) -> str:
        mean, count = row.score.mean, len(row.scores)
        std = number(row.std, row.metric, like=mean)
        parts = [number(mean, row.metric), std and f"± {std}"]
        parts.append(MARKS.get(row.verdict, "") + (SAME_MARK if row.same_as else ""))
        has_its_own_count = count != self.seeds or self.summary.question.is_sequential
        remarks = ([f"n={count}"] if count and has_its_own_count else []) + troubles(row.cell)
        if count and not row.verdict and self.seeds > 1:
            remarks.append("untested")
        parts.append(f"({', '.join(remarks)})" if remarks else "")
        return " ".join(filter(None, parts))

    def _notes_on_scores(self) -> Iterator[str]:
        question, subject = self.summary.question, self._subject()
        if self.seeds > 1:
            counts = [len(row.scores) for row in self.rows if row.scores]
            seeds = span(counts if question.is_sequential else [self.seeds])
            yield f"{subject}: mean ± standard deviation over {seeds} seeds."
        elif self.seeds:
            yield f"{subject}. One seed gives no interval and no verdict."
        if self.seeds > 1 and any(row.scores and not row.verdict for row in self.rows):
            yield "Untested: it shares fewer than two seeds with a baseline."
        if any(row.finding for row in self.rows):
            baselines = dict.fromkeys(self.label_of(r) for r in self.rows if r.verdict == BASELINE)
            within = (
                f", {MARKS[EQUIVALENT]} within {question.margin:g} of" if question.margin else ""
            )
            yield (
                f"{MARKS[BETTER]} better, {MARKS[WORSE]} worse than{within} "
                f"{' or '.join(baselines)} (paired by seed, Holm-adjusted p < 0.05). Unmarked: "
                "not distinguishable."
            )
        constants = [
            f"{number(score, column.metric)} on {column.title}"
            for column in self.columns[:_MOST_IN_A_NOTE]
            if (score := _score_of_a_constant(column)) is not None
        ]
        if constants:
            yield f"A constant guess scores {', '.join(constants)}."
        if any(row.has_diverged_runs for row in self.rows):
            yield "A diverged run counts as a guess, or as the worst run if that is worse."
        if unscored := sum(row.unscored for row in self.summary.rows):
            names = joined(sorted({row.metric.name for row in self.summary.rows if row.unscored}))
            yield (
                f"{unscored:,} runs were stored without {names}, and are left out: rerun=true "
                "trains them again."
            )

    def _subject(self) -> str:
        parts = []
        for alike in grouped(self.columns, lambda column: column.metric):
            metric = alike[0].metric
            text = metric.title + (f" in {metric.unit}" if metric.unit else "")
            text += "" if metric.higher_is_better else " (lower is better)"
            if len(alike) < len(self.columns):
                text += f" on {joined([column.name for column in alike], _MOST_IN_A_NOTE)}"
            parts.append(text)
        return f"Test {'; '.join(parts)}"

    def _notes_on_rows(self) -> Iterator[str]:
        if self.rows[0].cell.is_foreign:
            yield from self._notes_on_pairs()
        same: dict[str, list[str]] = defaultdict(list)
        for column in self.columns:
            pairs = [
                f"{label} is {self.label_of(row.same_as)}"
                for label, row in column.rows.items()
                if row.same_as
            ]
            same["; ".join(pairs)].append(column.title)
        for described, titles in same.items():
            if described:
                yield f"{SAME_MARK} The same network on {', '.join(titles)}: {described}."
        if tuned := self.summary.question.tune:
            edge = f" {EDGE_MARK} At the edge of the grid." * any(row.at_edge for row in self.rows)
            metrics = joined(list(dict.fromkeys(column.metric.title for column in self.columns)))
            yield f"{', '.join(tuned)}: chosen on mean validation {metrics}.{edge}"
        passed_over = [troubles(row.cell) for row in self.summary.rows if not row.selected]
        if troubled := sum(map(bool, passed_over)):
            yield f"{troubled} settings that were not chosen have diverged, failed or missing runs."
        unusual = [row for row in self.labels.values() if _has_own_palette(row)]
        for rows in grouped(unusual, lambda row: row.cell.settings["scheme.palette"]):
            names = ", ".join(dict.fromkeys(row.cell.settings["scheme"] for row in rows))
            yield f"Palette {rows[0].cell.settings['scheme.palette']}: {names}."

    def _notes_on_pairs(self) -> Iterator[str]:
        unpaired, partly_paired = {}, {}
        for row in self.rows:
            if row.finding and row.baseline:
                shared = len(shared_seeds([row, row.baseline]))
                if not shared:
                    unpaired[self.label_of(row)] = True
                elif shared < max(len(row.scores), len(row.baseline.scores)):
                    partly_paired[f"{self.label_of(row)} ({shared})"] = True
        if unpaired:
            names = joined(list(unpaired), _MOST_IN_A_NOTE)
            yield f"Unpaired, and compared by Welch's test, for want of shared seeds: {names}."
        if partly_paired:
            names = joined(list(partly_paired), _MOST_IN_A_NOTE)
            yield f"Seeds are missing on one side, so only the shared ones are compared: {names}."


def troubles(cell: Cell) -> list[str]:
    counts = {status: len(cell.with_status(status)) for status in ("diverged", "failed")}
    return [f"{n} {status}" for status, n in (counts | {"missing": cell.missing}).items() if n]


def _score_of_a_constant(column: Column) -> float | None:
    """Unless it is plain: chance among even classes, or an R² of 0."""
    run = next((run for row in column.rows.values() for run in row.answering), None)
    if run is None or column.metric is R2:
        return None
    score = run.task.score(column.metric, run.task.constant_guess(run.test_answers().targets))
    is_chance = column.metric.unit == "%" and score < 10 + 100 / run.task.outputs
    return None if is_chance else score


def has_plane(row: Row) -> bool:
    return any(run.has(PLANE) for run in row.cell.runs)


def _headings(examples: Sequence[Cell], keys: Sequence[str]) -> list[list[str]]:
    """From a cell of each column: its data set, and the fewest settings that tell it apart."""
    # Where the data sets are the rows, they cannot head a column.
    firsts = [
        str(cell.settings["dataset" if "dataset" in keys else "architecture"]) for cell in examples
    ]
    needed = {
        first: cells.fewest_keys(
            [c for c, f in zip(examples, firsts, strict=True) if f == first], keys
        )
        for first in set(firsts)
    }
    paths = [cell.settings.get("dataset.path") for cell in examples]
    files = cells.shortest_names(set(filter(None, paths)))
    return [
        [first, *_settings(cell.settings | {"dataset.path": files.get(path or "")}, needed[first])]
        for cell, first, path in zip(examples, firsts, paths, strict=True)
    ]


def _settings(settings: Mapping[str, object], keys: Sequence[str]) -> list[str]:
    return [f"{key}={settings[key]}" for key in keys if settings.get(key) is not None]


def _chosen(key: str, row: Row) -> str:
    value = row.cell.settings.get(key)
    return "" if value is None else f"{value}{EDGE_MARK if key in row.at_edge else ''}"


def _vote(row: Row) -> str:
    """Shown for the ladder, whose last step is a vote. summary.csv always has it."""
    is_a_ladder = row.cell.settings.get("training.protocol") == "ladder"
    has_voters = len(row.cell.with_status("done")) > 1
    return number(row.vote, row.metric) if is_a_ladder and has_voters else ""


def _has_own_palette(row: Row) -> bool:
    shipped = cells.shipped_scheme(row.cell.settings["scheme"])
    palette = row.cell.settings.get("scheme.palette")
    return bool(shipped and palette and palette != shipped["scheme.palette"])
