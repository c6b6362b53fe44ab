"""Why a row did badly, as far as its units and its gradients show."""

import math
from collections.abc import Iterator

import numpy as np

from multiact.results.rows import Row
from multiact.results.table import Column
from multiact.runs.portrait import Health
from multiact.runs.record import HISTORY, Record
from multiact.statistics.verdicts import WORSE

_NOTABLE_SHARE = 0.25  # of a site's units
_NOTABLE_DECADES = 3  # between the gradient norms of the first layer and the last
_LARGEST_ORDINARY_NORM = 1e3


def examined_run(row: Row) -> tuple[Record, list[Health]] | None:
    """Of the runs whose units were examined, that with the worst test score."""
    scored = (run for run in row.cell.finished if run.seed in row.scores)
    for run in sorted(scored, key=lambda run: row.metric.merit(row.scores[run.seed])):
        if (portrait := run.portrait()) and portrait.health:
            return run, portrait.health
    return None


def diagnoses(column: Column) -> Iterator[tuple[str, list[str]]]:
    """For each row that has a symptom, or that is worse than its baseline."""
    for label, row in column.rows.items():
        if not row.scores or row.cell.is_foreign:
            continue
        symptoms = [*_divergence(row), *_units(row), *_gradients(row)]
        if symptoms or row.verdict == WORSE:
            yield label, symptoms


def _divergence(row: Row) -> Iterator[str]:
    if diverged := row.cell.with_status("diverged"):
        earliest = min(run.result.epochs or 0 for run in diverged)
        share = f"{len(diverged)} of {len(row.cell.finished)}"
        yield f"{share} runs diverged, the first in epoch {earliest}"


def _units(row: Row) -> Iterator[str]:
    if examined := examined_run(row):
        run, sites = examined
        for state in Health._fields:
            shares = [getattr(site, state) for site in sites]
            if max(shares) >= _NOTABLE_SHARE:
                site = shares.index(max(shares))
                yield f"{max(shares):.0%} of the units at site {site} are {state} (seed {run.seed})"


def _gradients(row: Row) -> Iterator[str]:
    runs = [run for run in row.cell.finished if run.has(HISTORY)]
    norms = runs[0].history().gradient_norms[0] if runs else np.zeros(0)
    if len(norms) < 2:
        return
    if not norms.max() < _LARGEST_ORDINARY_NORM:
        yield f"gradients explode: a layer's norm is {norms.max():.1g} at the first step"
    elif not norms[0]:
        yield "no gradient reaches the first layer at the first step"
    elif norms[-1] and (decades := math.log10(norms[-1] / norms[0])) > _NOTABLE_DECADES:
        yield f"gradients vanish: they lose {decades:.0f} powers of ten on the way to the input"
