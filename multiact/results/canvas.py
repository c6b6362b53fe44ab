"""What all figures share: size, colours and style."""

import io
import math
import textwrap
from collections.abc import Sequence
from itertools import product
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends import backend_pdf, backend_svg  # noqa: F401 (once, and not in each fork)
from matplotlib.figure import Figure

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
GREY = "#707070"
_LINES = [{"linestyle": s, "color": c} for s, c in product(("-", "--", ":", "-."), COLOURS)]
MOST_ROWS = len(_LINES)
STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 7,
    "axes.titley": 1.0,  # a fixed place spares a costly search
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.6,
    "text.parse_math": False,  # names stay text, dollar signs and all
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "multiact",
}
WIDTH = 3.3  # inches: one column of a two-column paper, so that the type keeps its size
_INCHES_PER_LETTER, _INCHES_PER_LINE = 0.056, 0.125
_LETTERS_IN_A_TITLE, _LETTERS_IN_A_LABEL, _LETTERS_BESIDE_ANOTHER = 48, 28, 22


def saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return file.getvalue()


def line_style(index: int) -> dict[str, Any]:
    return _LINES[index % len(_LINES)]


def titled(title: str, height: float) -> tuple[Figure, float]:
    """A figure with `height` inches below its title, and its whole height.

    Margins are worked out here, since Matplotlib's own layout takes longer than drawing.
    """
    title = _wrapped(title, _LETTERS_IN_A_TITLE)
    total = height + 0.12 + _INCHES_PER_LINE * len(title.splitlines())
    figure = Figure((WIDTH, total))
    figure.suptitle(title, y=1 - 0.04 / total, fontsize=8, fontweight="bold")
    return figure, total


def row_chart(
    title: str, labels: list[str], x_label: str, legend: Sequence[str] = ()
) -> tuple[Figure, Axes]:
    """A row for each label, from the top down, and room for a legend of these entries."""
    labels = [_wrapped(label, _LETTERS_IN_A_LABEL) for label in labels]
    lines = [label.splitlines() or [""] for label in labels]
    left = 0.17 + _INCHES_PER_LETTER * max(len(line) for each in lines for line in each)
    height = max(0.5, (0.03 + _INCHES_PER_LINE * max(map(len, lines))) * len(labels))
    x_label = _wrapped(x_label, round((WIDTH - left) / _INCHES_PER_LETTER))
    below = 0.28 + _INCHES_PER_LINE * len(x_label.splitlines()) + _legend_height(legend)
    figure, axes = _axes(title, left, height, below)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=x_label)
    axes.locator_params(axis="x", nbins=4)
    return figure, axes


def line_chart(
    title: str, x_label: str, y_label: str, legend: Sequence[str]
) -> tuple[Figure, Axes]:
    figure, axes = _axes(title, 0.58, 1.6, 0.4 + _legend_height(legend))
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure, axes


def panels(
    title: str, names: list[str], across: int, legend: Sequence[str] = (), below: float = 0.25
) -> tuple[Figure, list[Axes]]:
    """Small charts in rows of `across`, and room for a legend of these entries."""
    titles = [_wrapped(name, _LETTERS_IN_A_TITLE // across) for name in names]
    above = 0.08 + _INCHES_PER_LINE * max(len(each.splitlines()) for each in titles)
    rows, height, gap = math.ceil(len(names) / across), 1.15, above + 0.25
    below += _legend_height(legend)
    figure, total = titled(title, above + rows * (height + gap) - gap + below)
    top = (below + rows * (height + gap) - gap) / total
    figure.subplots_adjust(0.11, below / total, 0.98, top, 0.32, gap / height)
    return figure, [figure.add_subplot(rows, across, n, title=t) for n, t in enumerate(titles, 1)]


def add_legend(figure: Figure, handles: list[Any], labels: Sequence[str]) -> None:
    entries = [_wrapped(label, _LETTERS_IN_A_TITLE) for label in labels]
    figure.legend(handles, entries, loc="lower center", ncols=_legend_columns(labels), borderpad=0)


def _axes(title: str, left: float, height: float, below: float) -> tuple[Figure, Axes]:
    figure, total = titled(title, height + below)
    return figure, figure.add_axes(
        (left / WIDTH, below / total, 0.95 - left / WIDTH, height / total)
    )


def _legend_columns(labels: Sequence[str]) -> int:
    return 2 if max(map(len, labels)) <= _LETTERS_BESIDE_ANOTHER else 1


def _legend_height(labels: Sequence[str]) -> float:
    if not labels:
        return 0
    lines = sum(len(_wrapped(label, _LETTERS_IN_A_TITLE).splitlines()) for label in labels)
    return 0.06 + 0.152 * math.ceil(lines / _legend_columns(labels))


def _wrapped(text: str, width: int) -> str:
    """Broken into lines, so that a user's label is shown whole unless it is very long."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…")
