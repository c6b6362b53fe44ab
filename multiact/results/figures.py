"""The figures. Each function gives None where the results have nothing for it to show."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator

from multiact.results import canvas
from multiact.results.canvas import COLOURS, GREY, MOST_ROWS
from multiact.results.rows import BASELINE, Row
from multiact.results.table import MARKS, Column, has_plane
from multiact.results.wording import number
from multiact.runs.record import HISTORY, History
from multiact.statistics.verdicts import BETTER, EQUIVALENT, WORSE

_SEEDS_IN_A_CURVE = 10
_VERDICT_COLOURS = {BETTER: COLOURS[0], WORSE: COLOURS[1], EQUIVALENT: COLOURS[2]}


def differences(column: Column) -> Figure | None:
    rows = {k: row for k, row in shown_rows(column).items() if not math.isnan(row.delta.mean)}
    if not rows:
        return None
    baseline = next(label for label, row in column.rows.items() if row.verdict == BASELINE)
    labels = [
        f"{label}\N{NO-BREAK SPACE}{MARKS.get(row.verdict, '')}".strip()
        for label, row in rows.items()
    ]
    x_label = f"{column.metric.axis_label('test')}: difference from {baseline}"
    figure, axes = canvas.row_chart(column.name, labels, x_label)
    means, lows, highs = np.array([row.delta for row in rows.values()]).T
    colours = [_VERDICT_COLOURS.get(row.verdict, GREY) for row in rows.values()]
    for place, row in enumerate(rows.values()):
        if row.finding:
            _, low, high = row.finding.delta_on_any_split
            axes.plot([low, high], [place, place], color=colours[place], lw=0.5)
    findings = (row.finding for row in rows.values() if row.finding)
    if margin := next((finding.comparison.margin for finding in findings), None):
        axes.axvspan(-margin, margin, color="#E8E8E8", lw=0, zorder=0)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.hlines(range(len(rows)), lows, highs, colours, linewidth=1.8)
    axes.scatter(means, range(len(rows)), s=14, c=colours, zorder=3)
    return figure


def seeds(column: Column) -> Figure | None:
    if not (rows := shown_rows(column)):
        return None
    figure, axes = canvas.row_chart(column.name, list(rows), column.metric.axis_label("test"))
    points = [
        (score, place + 0.1 * ((index + 2) % 5 - 2))
        for place, row in enumerate(rows.values())
        for index, score in enumerate(islice(row.scores.values(), 200))
    ]
    axes.plot(*zip(*points, strict=True), "o", ms=3, mew=0, color=COLOURS[0], alpha=0.6)
    axes.plot([row.score.mean for row in rows.values()], range(len(rows)), "k|", ms=10)
    return figure


def learning_curves(column: Column) -> Figure | None:
    if not (histories := _histories(column)):
        return None
    validated = not np.isnan(next(iter(histories.values())).validation[0, 0])
    own_metric = next(iter(shown_rows(column).values())).cell.metrics[0]
    y_label = own_metric.axis_label("validation") if validated else "training loss"
    figure, axes = canvas.line_chart(column.name, "epoch", y_label, list(histories))
    for index, history in enumerate(histories.values()):
        curve = (history.validation if validated else history.losses).mean(axis=0)
        marker = "." if len(curve) < 20 else None
        axes.plot(history.epochs[0], curve, lw=1.1, marker=marker, **canvas.line_style(index))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    canvas.add_legend(figure, list(axes.lines), list(histories))
    return figure


def gradient_norms(column: Column) -> Figure | None:
    if not (histories := _histories(column)):
        return None
    y_label = "log₁₀ of the gradient norm"
    figure, axes = canvas.line_chart(column.name, "layer", y_label, list(histories))
    for index, history in enumerate(histories.values()):
        norms = np.log10(np.maximum(history.gradient_norms[:, 0], 1e-45)).mean(axis=0)
        axes.plot(range(1, len(norms) + 1), norms, lw=1.1, **canvas.line_style(index))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    canvas.add_legend(figure, list(axes.lines), list(histories))
    return figure


def units(column: Column) -> Figure | None:
    sites = {label: row.cell.finished[0].result.sites for label, row in shown_rows(column).items()}
    names = sorted({name for each in sites.values() for site in each for name in site.palette})
    palettes = [{name for site in each for name in site.palette} for each in sites.values()]
    if not any(len(palette) > 1 for palette in palettes):
        return None
    figure, axes = canvas.row_chart(column.name, list(sites), "site", names)
    for place, each in enumerate(sites.values()):
        spans: list[tuple[float, float]] = []
        colours = []
        for index, site in enumerate(each):
            widths = 0.9 * np.array(site.sizes) / sum(site.sizes)
            spans += zip(index - 0.45 + widths.cumsum() - widths, widths, strict=True)
            colours += [COLOURS[names.index(name) % len(COLOURS)] for name in site.palette]
        hatch = "////" if any(site.redraws for site in each) else None
        axes.broken_barh(spans, (place - 0.38, 0.76), fc=colours, ec="white", lw=0, hatch=hatch)
    axes.set_xlim(-0.5, max(map(len, sites.values())) - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    patches = [Patch(color=COLOURS[index % len(COLOURS)]) for index in range(len(names))]
    canvas.add_legend(figure, patches, names)
    return figure


def boundaries(column: Column) -> Figure | None:
    if not (rows := {label: row for label, row in shown_rows(column).items() if has_plane(row)}):
        return None
    figure, height = canvas.titled(column.name, 1.17 * len(rows))
    grid = figure.subplots(len(rows), 3, squeeze=False)
    figure.subplots_adjust(
        0.07, 0.03 / height, 0.99, (1.17 * len(rows) - 0.15) / height, 0.05, 0.22
    )
    for panels, (label, row) in zip(grid, rows.items(), strict=True):
        scores, metric = row.scores, row.metric
        runs = sorted(row.answering, key=lambda run: metric.merit(scores[run.seed]))
        picks = {"worst": runs[0], "median": runs[len(runs) // 2], "best": runs[-1]}
        for axes, (which, run) in zip(panels, picks.items(), strict=True):
            plane = run.plane()
            colours = ListedColormap([GREY, "#F2F2F2", COLOURS[1]])
            axes.imshow(
                plane.reshape(math.isqrt(len(plane)), -1), colours, vmin=-1, vmax=1, origin="lower"
            )
            axes.set(
                xticks=[],
                yticks=[],
                title=f"{which}: {number(scores[run.seed], metric)}{metric.unit}",
            )
            axes.spines[:].set_visible(False)
        panels[0].set_ylabel(label)
    return figure


def sizes(columns: Sequence[Column]) -> Figure | None:
    """For the columns of one data set."""
    points: dict[str, list[tuple[int, float]]] = {}
    for column in columns:
        for label, row in shown_rows(column).items():
            parameters = row.cell.finished[0].result.parameters or 0
            points.setdefault(label, []).append((parameters, row.score.mean))
    if len({column.metric for column in columns}) > 1:
        return None
    if not any(len({count for count, _ in each}) > 1 for each in points.values()):
        return None
    y_label = columns[0].metric.axis_label("test")
    figure, axes = canvas.line_chart(columns[0].heading[0], "parameters", y_label, list(points))
    for index, each in enumerate(points.values()):
        joined = {} if len(dict(each)) == len(each) else {"linestyle": ""}
        style: dict[str, Any] = (
            canvas.line_style(index) | joined | {"marker": "osD^"[index // len(COLOURS) % 4]}
        )
        axes.plot(*zip(*sorted(each), strict=True), ms=4, lw=1, **style)
    low, high = axes.dataLim.intervalx
    axes.set_xscale("log")
    axes.set_xticks(np.geomspace(low, high, 4), [f"{n:,.0f}" for n in np.geomspace(low, high, 4)])
    axes.xaxis.set_minor_locator(NullLocator())
    canvas.add_legend(figure, list(axes.lines), list(points))
    return figure


def published(columns: Sequence[Column]) -> Figure | None:
    rows = {
        f"{' '.join(column.short_heading[1:]) or column.heading[0]}: {label}": row
        for column in columns
        for label, row in shown_rows(column).items()
        if not math.isnan(row.published)
    }
    if not rows:
        return None
    legend, x_label = (
        ["measured, with 95% interval", "published"],
        columns[0].metric.axis_label("test"),
    )
    figure, axes = canvas.row_chart(columns[0].heading[0], list(rows), x_label, legend)
    means, lows, highs = np.array([row.score for row in rows.values()]).T
    axes.hlines(range(len(rows)), lows, highs, COLOURS[0])
    axes.plot(means, range(len(rows)), "o", ms=4, color=COLOURS[0])
    axes.plot([row.published for row in rows.values()], range(len(rows)), "x", color=COLOURS[1])
    canvas.add_legend(figure, list(axes.lines), legend)
    return figure


def shown_rows(column: Column) -> dict[str, Row]:
    finished = ((label, row) for label, row in column.rows.items() if row.scores)
    return dict(islice(finished, MOST_ROWS))


def _histories(column: Column) -> dict[str, History]:
    """Of the runs that did not diverge, as far as the shortest goes, with a first axis of seeds."""
    histories = {}
    for label, row in shown_rows(column).items():
        runs = row.cell.with_status("done")[:_SEEDS_IN_A_CURVE]
        if read := [run.history() for run in runs if run.has(HISTORY)]:
            shortest = min(len(history.epochs) for history in read)
            fields = ([each[:shortest] for each in field] for field in zip(*read, strict=True))
            histories[label] = History(*map(np.stack, fields))
    return histories
