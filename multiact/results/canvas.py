"""What all figures share: size, colours and style."""

import io
import math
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
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # a fixed place spares a costly search
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "text.parse_math": False,  # names stay text, dollar signs and all
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "multiact",
}
_WIDTH, _INCHES_PER_LETTER, _INCHES_PER_ROW = 4.6, 0.066, 0.19


def saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return file.getvalue()


def line_style(index: int) -> dict[str, Any]:
    return _LINES[index % len(_LINES)]


def _axes(title: str, left: float, height: float, below: float) -> tuple[Figure, Axes]:
    """Margins are worked out here, since Matplotlib's own layout takes longer than drawing."""
    total = 0.35 + height + below
    figure = Figure((_WIDTH, total))
    axes = figure.add_axes((left / _WIDTH, below / total, 0.96 - left / _WIDTH, height / total))
    figure.suptitle(_shortened(title, 68), y=1 - 0.08 / total, fontsize=9, fontweight="bold")
    return figure, axes


def row_chart(title: str, labels: list[str], x_label: str, legend: int = 0) -> tuple[Figure, Axes]:
    """A row for each label, from the top down, and room for `legend` entries."""
    labels = [_shortened(label, 36) for label in labels]
    left = 0.2 + _INCHES_PER_LETTER * max(map(len, labels))
    height = max(0.5, _INCHES_PER_ROW * len(labels))
    figure, axes = _axes(title, left, height, 0.45 + _legend_height(legend))
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=x_label)
    axes.locator_params(axis="x", nbins=5)
    return figure, axes


def line_chart(title: str, x_label: str, y_label: str, lines: int) -> tuple[Figure, Axes]:
    figure, axes = _axes(title, 0.65, 2.0, 0.45 + _legend_height(lines))
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure, axes


def panels(title: str, names: list[str], across: int, legend: int = 0) -> tuple[Figure, list[Axes]]:
    """Small charts in rows of `across`, and room for `legend` entries."""
    rows, above, below = math.ceil(len(names) / across), 0.5 if title else 0.25, 0.3
    below += _legend_height(legend)
    total = above + 1.8 * rows - 0.4 + below
    figure = Figure((_WIDTH, total))
    figure.suptitle(_shortened(title, 68), y=1 - 0.08 / total, fontsize=9, fontweight="bold")
    figure.subplots_adjust(0.08, below / total, 0.98, 1 - above / total, 0.3, 0.35)
    titles = [_shortened(name, 66 // across) for name in names]
    return figure, [figure.add_subplot(rows, across, n, title=t) for n, t in enumerate(titles, 1)]


def add_legend(figure: Figure, handles: list[Any], labels: list[str]) -> None:
    figure.legend(handles, [_shortened(label, 30) for label in labels], loc="lower center", ncols=2)


def _legend_height(entries: int) -> float:
    return 0.1 + 0.17 * math.ceil(entries / 2) if entries else 0


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
