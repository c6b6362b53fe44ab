"""report.html: one file that works offline. Its figures are also saved as PDF, for papers."""

import base64
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

from multiact.disk.writing import write_whole
from multiact.results import activation_figures, canvas, figures, search_figures
from multiact.results.answer import Answer
from multiact.results.diagnosis import diagnoses
from multiact.results.forking import side_by_side
from multiact.results.methods import setup_of
from multiact.results.overall import Overall
from multiact.results.table import Column, Table
from multiact.results.wording import number
from multiact.runs.searches import Found
from multiact.spec.grouping import grouped

_MOST_PANELS = 10
_MOST_COMPARISONS = 500


class _Kind(NamedTuple):
    draw: Callable[[Any], Figure | None]
    title: str
    caption: str
    drawn_for: Literal["column", "dataset", "sweep", "search"] = "column"
    is_diagnostic: bool = False


_KINDS = [
    _Kind(
        figures.differences,
        "Differences from the baseline",
        "Paired by seed, with unadjusted 95% intervals: thick for seed noise, and thin with the "
        "luck of the test split added. A grey band is the margin. The marks are the verdicts.",
    ),
    _Kind(
        search_figures.finalists, "The finalists", "Their values and slopes.", drawn_for="search"
    ),
    _Kind(
        search_figures.progress,
        "The search's progress",
        "Scores after the brief first trial, in the order in which candidates were proposed.",
        drawn_for="search",
    ),
    _Kind(figures.seeds, "Each seed", "A dot for each run, and a bar at the mean."),
    _Kind(
        activation_figures.shapes,
        "The activations",
        "Before training. One that is random, or mixes its inputs, has no curve.",
        drawn_for="sweep",
    ),
    _Kind(
        activation_figures.learnt_shapes,
        "Learnt shapes",
        "For the first seed: dashed before training, and after it a line for each site, from dark "
        "at the input to light at the output. Units with their own parameters are averaged.",
    ),
    _Kind(
        activation_figures.costs,
        "Cost of a step",
        "The time that the activations take in one training step, forward and back. All are timed "
        "alike in plain PyTorch, whichever engine trained them.",
    ),
    _Kind(
        figures.published,
        "Published against measured",
        "The sources give single or best runs; ours are means.",
        drawn_for="dataset",
    ),
    _Kind(figures.sizes, "Score against size", "Means over seeds.", drawn_for="dataset"),
    _Kind(figures.boundaries, "Decision boundaries", "Three runs of each scheme, by test score."),
    _Kind(
        figures.learning_curves,
        "Learning curves",
        "The mean of up to 10 seeds, as far as the shortest run goes.",
    ),
    _Kind(
        figures.units,
        "Which units got which activation",
        "For the first seed. Hatched schemes draw anew at every pass; their first draw is shown.",
    ),
    _Kind(
        activation_figures.stuck_units,
        "Dead and saturated units, by site",
        "After training, in a row's worst seed among those examined. A dead unit has no slope and "
        "no output for any input. A saturated one has an output, but no slope for 90% of inputs.",
        is_diagnostic=True,
    ),
    _Kind(
        figures.gradient_norms,
        "Gradient norm by layer",
        "Of each layer's weights at the first step: the geometric mean of up to 10 seeds.",
        is_diagnostic=True,
    ),
]


class _Section(NamedTuple):
    kind: _Kind
    images: list[tuple[str, str]]  # description, and SVG in base 64
    is_cut_short: bool


def write_report(
    table: Table,
    overall: Overall | None,
    answer: Answer,
    found: Found | None,
    command: str,
    stamp: str,
    path: Path,
) -> None:
    sections = _sections(_KINDS, table, found, path.with_name("figures"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    environment.filters["number"] = number
    environment.filters["p"] = lambda value: "" if math.isnan(value) else f"{value:.2g}"
    compared = [(c, label, row) for c in table.columns for label, row in c.rows.items()]
    diagnosed = [(c, *each) for c in table.columns[:_MOST_PANELS] for each in diagnoses(c)]
    page = environment.get_template("report.html.jinja").render(
        name=path.parent.name,
        answer=answer,
        setup=setup_of(table),
        table=table,
        overall=overall,
        found=found,
        sections=[section for section in sections if section.images],
        compared=compared[:_MOST_COMPARISONS],
        diagnosed=diagnosed[:_MOST_COMPARISONS],
        command=command,
        stamp=stamp,
    )
    write_whole(path, page.encode())


def _sections(
    kinds: Sequence[_Kind], table: Table, found: Found | None, folder: Path
) -> list[_Section]:
    subjects = [list(_subjects(kind, table.columns, found)) for kind in kinds]
    drawings = [
        partial(_drawn, kind, subject)
        for kind, own in zip(kinds, subjects, strict=True)
        for _, subject in own[:_MOST_PANELS]
    ]
    drawn, sections = iter(side_by_side(drawings)), []
    for kind, own in zip(kinds, subjects, strict=True):
        images = []
        for place, (title, _) in enumerate(own[:_MOST_PANELS], 1):
            if files := next(drawn):
                slug = re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:60]
                write_whole(folder / f"{kind.draw.__name__}-{place}-{slug}.pdf", files["pdf"])
                images.append((title, base64.b64encode(files["svg"]).decode()))
        sections.append(_Section(kind, images, len(own) > _MOST_PANELS))
    return sections


def _drawn(kind: _Kind, subject: object) -> dict[str, bytes]:
    """The figure in each format, or nothing if it has nothing to show."""
    with matplotlib.rc_context(canvas.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has fonts of its own
        figure = kind.draw(subject)
        return {form: canvas.saved(figure, form) for form in ("pdf", "svg")} if figure else {}


def _subjects(
    kind: _Kind, columns: Sequence[Column], found: Found | None
) -> Iterator[tuple[str, object]]:
    if kind.drawn_for == "search":
        yield from [("search", (found, columns[0]))] if found else []
    elif kind.drawn_for == "sweep":
        yield "all", columns[:_MOST_PANELS]
    elif kind.drawn_for == "dataset":
        for alike in grouped(columns, lambda column: column.heading[0]):
            yield alike[0].heading[0], alike
    else:
        for column in columns:
            yield column.name, column
