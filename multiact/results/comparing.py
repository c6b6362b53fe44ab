"""The evidence that a row differs from its baseline."""

from functools import lru_cache

import numpy as np

from multiact.results.rows import Row, shared_seeds
from multiact.runs.record import LOSSES
from multiact.statistics.evidence import Evidence, SplitLuck, has_two_humps
from multiact.statistics.tests import Numbers
from multiact.tasks.metrics import LOSS
from multiact.tasks.task import Array

_RULES_THAT_DRAW_A_NETWORK = ("once", "once_layerwise")


def evidence_of(row: Row, baseline: Row) -> Evidence | None:
    """None if there are too few seeds for a test."""
    seeds = shared_seeds([row, baseline])
    if len(seeds) >= 2:
        step, luck = step_of(row, baseline), _split_luck(row, baseline, seeds)
        is_odd = is_irregular(row, step) or is_irregular(baseline, step)
        return Evidence.paired(differences(row, baseline, seeds), step, is_odd, luck)
    # Our own runs can always be given seeds to share, and a pair is the better test.
    if not seeds and row.cell.is_foreign and min(len(row.scores), len(baseline.scores)) >= 2:
        ours, theirs = (np.array(list(each.scores.values())) for each in (row, baseline))
        return Evidence.unpaired(ours, theirs, step_of(row, baseline))
    return None


def differences(row: Row, baseline: Row, seeds: list[int]) -> Numbers:
    return np.array([row.scores[seed] - baseline.scores[seed] for seed in seeds])


def is_irregular(row: Row, step: float) -> bool:
    """Whether its scores are known to be far from normal, or are seen to be."""
    is_known = row.cell.rule in _RULES_THAT_DRAW_A_NETWORK or row.has_diverged_runs
    return is_known or has_two_humps(list(row.scores.values()), step)


def step_of(row: Row, baseline: Row) -> float:
    """By which the score moves."""
    if runs := row.answering:
        return runs[0].task.step_of_score(row.metric, _targets(row))
    # Numbers from elsewhere may have been rounded to any grid, which the nearest two give away.
    scores = np.unique([*row.scores.values(), *baseline.scores.values()])
    decimals = max(len(np.format_float_positional(each).partition(".")[2]) for each in scores)
    return float(np.diff(scores).min()) if len(scores) > 1 else 10.0**-decimals


def _split_luck(row: Row, baseline: Row, seeds: list[int]) -> SplitLuck | None:
    theirs, ours = _sample_scores(baseline), _sample_scores(row)
    if not all(seed in ours and seed in theirs for seed in seeds):
        return None
    if not np.array_equal(_targets(row), _targets(baseline)):
        return None
    return SplitLuck.of(ours[seed] - theirs[seed] for seed in seeds)


@lru_cache(maxsize=2)  # a baseline stays, while its rows come and go
def _sample_scores(row: Row) -> dict[int, Numbers]:
    """By seed, for the runs that have stored what it takes."""
    scores = {}
    for run in row.answering:
        if run.is_lost("test", row.metric):
            scores[run.seed] = np.full(len(_targets(row)), row.scores[run.seed])
        elif row.metric is not LOSS or run.has(LOSSES):
            answers = run.test_answers(with_losses=row.metric is LOSS)
            scores[run.seed] = run.task.sample_scores(row.metric, answers).astype(np.float64)
    return scores


@lru_cache(maxsize=2)
def _targets(row: Row) -> Array:
    return row.answering[0].test_answers().targets
