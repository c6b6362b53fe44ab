"""The figures of a search."""

import numpy as np
from matplotlib.figure import Figure

from multiact.results import canvas
from multiact.results.activation_figures import shapes
from multiact.results.canvas import COLOURS, GREY
from multiact.results.table import Column
from multiact.runs.searches import FINALIST, Found
from multiact.tasks.metrics import METRICS

_MOST_DOTS = 3000


def finalists(search: tuple[Found, Column]) -> Figure | None:
    found, column = search
    names = {each.formula for each in found.finalists}
    rows = {k: row for k, row in column.rows.items() if row.cell.settings["scheme"] in names}
    return shapes([Column(column.heading, rows)])


def progress(search: tuple[Found, Column]) -> Figure | None:
    found, metric = search[0], METRICS[search[0].metric]
    scored = [(n, each) for n, each in enumerate(found.tried, 1) if each.screening is not None]
    if not scored:
        return None
    numbers = np.array([number for number, _ in scored])
    scores = np.array([each.screening for _, each in scored])
    best_so_far = (np.maximum if metric.higher_is_better else np.minimum).accumulate(scores)
    is_finalist = np.array([each.stage == FINALIST for _, each in scored])

    legend = ["a candidate", "the best so far", "a finalist"]
    figure, axes = canvas.line_chart("", "candidate", metric.axis_label("validation"), legend)
    some = slice(None, None, 1 + len(scores) // _MOST_DOTS)
    axes.plot(numbers[some], scores[some], ".", ms=2, mew=0, color=GREY)
    axes.step(numbers, best_so_far, where="post", lw=1.1, color=COLOURS[0])
    axes.plot(numbers[is_finalist], scores[is_finalist], "o", ms=4, color=COLOURS[1])
    # The worst tenth may be far enough out to flatten the rest.
    ends = best_so_far[-1], np.quantile(scores, 0.1 if metric.higher_is_better else 0.9)
    if (spare := abs(ends[0] - ends[1]) / 20) > 0:
        axes.set_ylim(min(ends) - spare, max(ends) + spare)
    canvas.add_legend(figure, list(axes.lines), legend)
    return figure
