"""Choosing among the values of tuned settings, on validation data alone."""

from collections.abc import Sequence
from statistics import fmean

from multiact.errors import InputError
from multiact.results.rows import Row


def select(rivals: Sequence[Row], tuned: Sequence[str], first_seeds: int | None) -> None:
    """Of rows that differ in `tuned` alone, keep the best, on all their seeds or the first few."""
    scores = _on_shared_seeds(rivals, first_seeds)
    if len(rivals) > 1 and not scores and any(row.scores for row in rivals):
        raise InputError(f"tuning {tuned[0]} needs runs with a validation split")
    best = max(scores, key=lambda row: row.metric.merit(scores[row]), default=rivals[0])
    for row in rivals:
        row.selected = row is best
    for key in tuned:
        tried = {row.cell.settings.get(key, "") for row in scores}
        are_numbers = len(tried) > 1 and all(type(value) in (int, float) for value in tried)
        if are_numbers and best.cell.settings[key] in (min(tried), max(tried)):
            best.at_edge += (key,)


def _on_shared_seeds(rivals: Sequence[Row], first_seeds: int | None) -> dict[Row, float]:
    """Mean validation scores that can be compared.

    A setting with no more than half of the others' seeds is no candidate. It could win by luck,
    and would shrink the shared seeds, or the later test, to its own few.
    """
    by_seed = {row: dict(sorted(row.validations.items())[:first_seeds]) for row in rivals}
    most = max(map(len, by_seed.values()))
    candidates = {row: scores for row, scores in by_seed.items() if len(scores) > most / 2}
    shared = set.intersection(*map(set, candidates.values())) if candidates else set()
    return {
        row: fmean(scores[seed] for seed in sorted(shared or scores))
        for row, scores in candidates.items()
    }
