"""The figures of the activations themselves. Each function gives None if it has nothing to show."""

import math
from collections.abc import Sequence
from itertools import islice
from statistics import median

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multiact.results import canvas
from multiact.results.canvas import COLOURS, GREY, MOST_ROWS
from multiact.results.diagnosis import examined_run
from multiact.results.figures import shown_rows
from multiact.results.rows import Row
from multiact.results.table import Column
from multiact.runs.portrait import INPUTS, Curve, Portrait

_SEEDS_IN_A_COST = 10
_PANELS_ACROSS, _MOST_PANELS = 2, 12


def shapes(columns: Sequence[Column]) -> Figure | None:
    curves: dict[str, Curve] = {}
    for column in columns:
        curves = _named_curves(column) | curves
    curves = dict(islice(curves.items(), MOST_ROWS))
    if not curves:
        return None
    figure, panels = canvas.panels("", ["value", "slope"], across=2, legend=list(curves))
    for index, curve in enumerate(curves.values()):
        for axes, numbers in zip(panels, (curve.value, curve.slope), strict=True):
            axes.plot(INPUTS, numbers, lw=1.1, **canvas.line_style(index))
    for axes in panels:  # one steep curve must not flatten the others
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -5), min(high, 5) if low < 5 else high)
    canvas.add_legend(figure, list(panels[0].lines), list(curves))
    return figure


def learnt_shapes(column: Column) -> Figure | None:
    learning = ((name, curve) for name, curve in _named_curves(column).items() if curve.learnt)
    curves = dict(islice(learning, _MOST_PANELS))
    if not curves:
        return None
    across = min(len(curves), _PANELS_ACROSS)
    figure, panels = canvas.panels(column.name, list(curves), across)
    for axes, curve in zip(panels, curves.values(), strict=True):
        for place, value in enumerate(curve.learnt.values()):
            depth = place / max(1, len(curve.learnt) - 1)
            axes.plot(INPUTS, value, lw=1.1, color=colormaps["viridis"](0.85 * depth))
        axes.plot(INPUTS, curve.value, "--", lw=1.1, color=GREY)
    return figure


def costs(column: Column) -> Figure | None:
    milliseconds = {
        label: 1000 * median(each.seconds_per_step for each in portraits)
        for label, row in shown_rows(column).items()
        if (portraits := _portraits(row, _SEEDS_IN_A_COST))
    }
    devices = {row.cell.finished[0].result.device or "" for row in shown_rows(column).values()}
    kinds = {device.partition(":")[0] for device in devices}
    if not milliseconds or len(kinds) > 1:  # times on different devices say nothing of each other
        return None
    x_label = f"milliseconds on {kinds.pop()}"
    figure, axes = canvas.row_chart(column.name, list(milliseconds), x_label)
    axes.barh(range(len(milliseconds)), list(milliseconds.values()), 0.6, color=COLOURS[0])
    return figure


def stuck_units(column: Column) -> Figure | None:
    examined = {label: examined_run(row) for label, row in shown_rows(column).items()}
    healths = {label: each[1] for label, each in examined.items() if each}
    if not healths:
        return None
    names = ["dead units, %", "saturated units, %"]
    figure, panels = canvas.panels(column.name, names, 2, list(healths), below=0.4)
    for index, sites in enumerate(healths.values()):
        for axes, shares in zip(panels, zip(*sites, strict=True), strict=True):
            percentages = [100 * share for share in shares]
            axes.plot(percentages, lw=1.1, marker=".", ms=4, **canvas.line_style(index))
    for axes in panels:
        axes.set(xlabel="site", ylim=(-4, 104))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    canvas.add_legend(figure, list(panels[0].lines), list(healths))
    return figure


def _named_curves(column: Column) -> dict[str, Curve]:
    """A row of one activation lends it its label, which also tells of its arguments."""
    curves: dict[str, Curve] = {}
    for label, row in shown_rows(column).items():
        for portrait in _portraits(row, 1):
            is_plain = row.cell.rule == "plain" and len(portrait.curves) == 1
            for entry, curve in portrait.curves.items():
                if is_plain and not row.same_as:
                    curves[label] = curve
                elif curve.learnt:
                    curves[f"{entry} in {label}"] = curve
                elif curve not in curves.values():
                    curves[entry] = curve
    return {name: curve for name, curve in curves.items() if any(map(math.isfinite, curve.value))}


def _portraits(row: Row, most: int) -> list[Portrait]:
    return list(filter(None, (run.portrait() for run in row.cell.finished[:most])))
