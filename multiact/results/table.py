"""The paper-shaped table, as text that each format only has to escape and lay out."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from multiact.results import cells
from multiact.results.cells import Cell
from multiact.results.summary import BASELINE, BETTER, WORSE, Row, Summary
from multiact.runs.record import PLANE
from multiact.spec.grouping import grouped
from multiact.tasks.classification import Task

MARKS = {BETTER: "▲", WORSE: "▼"}
SAME_MARK, EDGE_MARK = "≡", "*"


@dataclass(frozen=True)
class Column:
    heading: list[str]  # the data set, then what else sets this column apart
    rows: dict[str, Row]  # by label

    @property
    def title(self) -> str:
        return " ".join(self.heading)

    @property
    def short_heading(self) -> list[str]:
        dataset, *settings = self.heading
        return [dataset, *(re.sub(r"^architecture[.=]|^training[.=]", "", s) for s in settings)]


@dataclass(frozen=True)
class Line:
    label: str
    texts: list[str]
    verdicts: list[str]
    is_detail: bool = False


class Table:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.scheme_keys = summary, summary.scheme_keys
        contexts = summary.contexts()
        headings = _headings([rows[0].cell for rows in contexts], summary.context_keys)
        self.rows = [row for rows in contexts for row in rows]
        self.varying = {
            rows[0].scheme: cells.varying_keys([row.cell for row in rows], self.scheme_keys[1:])
            for rows in grouped(self.rows, lambda row: row.scheme)
        }
        ordered = sorted(self.rows, key=lambda row: summary.order.ranks(row.cell, self.scheme_keys))
        self.labels = {self.label_of(row): row for row in ordered}
        self.columns = [
            Column(heading, {self.label_of(row): row for row in rows})
            for heading, rows in zip(headings, contexts, strict=True)
        ]
        self.seeds = Counter(len(row.cell.finished) for row in self.rows).most_common(1)[0][0]
        self.lines = list(self._lines())
        self.notes = list(self._notes())

    def label_of(self, row: Row) -> str:
        shown = {*self.varying[row.scheme], *cells.departures(row.cell)}
        keys = [key for key in self.scheme_keys if key in shown]
        return " ".join([row.scheme, *_settings(row.cell.settings, keys)])

    def _lines(self) -> Iterator[Line]:
        details: dict[str, Callable[[Row], str]] = {
            **{key: partial(_chosen, key) for key in self.summary.tuned},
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
        mean, std, count = row.score.mean, row.score.std, len(row.cell.finished)
        parts = [f"{mean:.2f}" if count else "", f"± {std:.2f}" if count > 1 else ""]
        parts.append(MARKS.get(row.verdict, "") + (SAME_MARK if row.same_as else ""))
        remarks = ([f"n={count}"] if count not in (0, self.seeds) else []) + troubles(row.cell)
        if count and not row.verdict and self.seeds > 1:
            remarks.append("untested")
        parts.append(f"({', '.join(remarks)})" if remarks else "")
        return " ".join(filter(None, parts))

    def _notes(self) -> Iterator[str]:
        metric = self.summary.metric
        subject = f"Test {metric.name}{metric.unit and f' in {metric.unit}'}"
        if self.seeds > 1:
            yield f"{subject}: mean ± standard deviation over {self.seeds} seeds."
        else:
            yield f"{subject}. One seed gives no interval and no verdict."
        if self.seeds > 1 and any(row.cell.finished and not row.verdict for row in self.rows):
            yield "Untested: it shares fewer than two seeds with a baseline."
        if any(not math.isnan(row.p_adjusted) for row in self.rows):
            baselines = dict.fromkeys(self.label_of(r) for r in self.rows if r.verdict == BASELINE)
            yield (
                f"{MARKS[BETTER]} better, {MARKS[WORSE]} worse than {' or '.join(baselines)} "
                "(paired by seed, Holm-adjusted p < 0.05). Unmarked: not distinguishable."
            )
        constants = [
            f"{score:.2f} on {column.title}"
            for column in self.columns
            if (score := _score_of_a_constant(column)) is not None
        ]
        if constants:
            yield f"A constant guess scores {', '.join(constants)}."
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
        if self.summary.tuned:
            edge = f" {EDGE_MARK} At the edge of the grid." * any(row.at_edge for row in self.rows)
            yield f"{', '.join(self.summary.tuned)}: chosen on mean validation {metric.name}.{edge}"
        if any(row.cell.with_status("diverged") for row in self.rows):
            yield Task.divergence_note
        passed_over = [troubles(row.cell) for row in self.summary.rows if not row.selected]
        if troubled := sum(map(bool, passed_over)):
            yield f"{troubled} settings that were not chosen have diverged, failed or missing runs."
        unusual = [row for row in self.labels.values() if _has_own_palette(row)]
        for rows in grouped(unusual, lambda row: row.cell.settings["scheme.palette"]):
            names = ", ".join(dict.fromkeys(row.scheme for row in rows))
            yield f"Palette {rows[0].cell.settings['scheme.palette']}: {names}."


def troubles(cell: Cell) -> list[str]:
    counts = {status: len(cell.with_status(status)) for status in ("diverged", "failed")}
    return [f"{n} {status}" for status, n in (counts | {"missing": cell.missing}).items() if n]


def _score_of_a_constant(column: Column) -> float | None:
    run = next((run for row in column.rows.values() for run in row.cell.finished), None)
    return run.task.score_of_a_constant(run.test_answers()[1]) if run else None


def has_plane(row: Row) -> bool:
    return any(run.has(PLANE) for run in row.cell.runs)


def _headings(examples: Sequence[Cell], keys: Sequence[str]) -> list[list[str]]:
    """Each data set's columns are named by the fewest settings that tell them apart."""
    needed = {
        alike[0].settings["dataset"]: cells.fewest_keys(alike, keys)
        for alike in grouped(examples, lambda cell: cell.settings["dataset"])
    }
    files = cells.shortest_names({path for c in examples if (path := c.settings["dataset.path"])})
    headings = []
    for cell in examples:
        settings = cell.settings | {"dataset.path": files.get(cell.settings["dataset.path"])}
        dataset = cell.settings["dataset"]
        headings.append([dataset, *_settings(settings, needed[dataset])])
    return headings


def _settings(settings: Mapping[str, object], keys: Sequence[str]) -> list[str]:
    return [f"{key}={settings[key]}" for key in keys if settings.get(key) is not None]


def _chosen(key: str, row: Row) -> str:
    value = row.cell.settings.get(key)
    return "" if value is None else f"{value}{EDGE_MARK if row.at_edge else ''}"


def _vote(row: Row) -> str:
    """Shown for the ladder, whose last step is a vote. summary.csv always has it."""
    wanted = (
        row.cell.settings["training.protocol"] == "ladder" and len(row.cell.with_status("done")) > 1
    )
    return f"{row.vote:.2f}" if wanted else ""


def _has_own_palette(row: Row) -> bool:
    shipped = cells.shipped_scheme(row.scheme)
    return bool(shipped and row.cell.settings["scheme.palette"] != shipped["scheme.palette"])
