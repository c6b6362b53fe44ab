"""From a sweep file and the command line to the runs of a sweep."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from multiact.config import schema
from multiact.config.composer import Composer, Job
from multiact.config.overrides import MOST_RUNS, as_hydra_needs, values_of
from multiact.errors import InputError, Unfit, unknown
from multiact.spec.options import QUESTION_KEYS, Options, Sweep
from multiact.spec.rounds import FIRST_SEEDS
from multiact.spec.run import Run
from multiact.spec.scheme import Scheme

Grid = dict[str, list[Any]]  # the values of each key


@dataclass(frozen=True)
class Expansion:
    runs: list[Run]
    jobs: list[Job]  # of each run, without its seed
    options: Options
    changes: Grid  # what the command line did to the sweep file's runs or tables
    is_sequential: bool  # whether `runs` are only the first round of seed=auto


def expand(composer: Composer, sweep: Sweep) -> Expansion:
    typed = {
        composer.key_of(text): values_of(composer.session.parser, text)
        for text in composer.arguments
    }
    if len(typed.get("sweep", [])) > 1:
        raise InputError("one sweep file at a time: list several grids in it under `grids`")
    harmless = {"sweep", *Options.model_fields} - QUESTION_KEYS
    changes = {key: values for key, values in typed.items() if key not in harmless}
    typed = {key: values for key, values in typed.items() if not key.startswith("sweep.")}
    listed = [_grid(composer, sweep.grid | own) for own in sweep.grids or [{}]]
    exclusions = [_grid(composer, each) for each in sweep.exclude]
    grids = list(_overridden(listed, typed))
    _check(composer, grids, exclusions, [*listed, typed])
    is_sequential = any("auto" in grid.get("seed", []) for grid in grids)
    if is_sequential:
        grids = _first_round(composer, grids, exclusions)

    runs: list[Run] = []
    jobs: list[Job] = []
    unfit: dict[tuple[str, str], Unfit] = {}
    for grid in grids:
        seeds = [schema.seed_from(seed) for seed in grid["seed"]] if "seed" in grid else None
        keys = [key for key in grid if key != "seed"]
        for values in itertools.product(*(grid[key] for key in keys)):
            job = dict(zip(keys, values, strict=True))
            applying = [each for each in exclusions if _matches(job, each)]
            if any("seed" not in each for each in applying):
                continue
            dropped = {seed for each in applying for seed in each["seed"]}
            kept = seeds and [seed for seed in seeds if seed not in dropped]
            fitting, found = _fitting(composer, _labelled(job, grid), kept, unfit)
            runs += found
            jobs += [fitting] * len(found)
    for (key, value), error in unfit.items():
        if not any(key in job and repr(job[key]) == value for job in jobs):
            raise error
    if not runs:
        raise InputError("the sweep has no runs: every combination is excluded or narrowed away")
    return Expansion(runs, jobs, composer.options(jobs[0]), changes, is_sequential)


def _first_round(composer: Composer, grids: list[Grid], exclusions: list[Grid]) -> list[Grid]:
    if any(grid.get("seed") != ["auto"] for grid in grids) or any("seed" in e for e in exclusions):
        raise InputError("seed=auto chooses every seed of the sweep, so name no others beside it")
    own = {key: values[0] for key, values in grids[0].items() if key in Options.model_fields}
    options = composer.options(own)
    _check_size(options.most_seeds * sum(prod(map(len, grid.values())) for grid in grids))
    first = options.first_seed or 0
    seeds = list(range(first, first + min(FIRST_SEEDS, options.most_seeds)))
    return [grid | {"seed": seeds} for grid in grids]


def _fitting(
    composer: Composer, job: Job, seeds: list[int] | None, unfit: dict[tuple[str, str], Unfit]
) -> tuple[Job, list[Run]]:
    """The job and its runs, without the settings that mean nothing to its options."""
    try:
        return job, composer.runs(job, seeds)
    except Unfit as error:
        if error.key not in job:
            raise
        unfit.setdefault((error.key, repr(job[error.key])), error)
        return _fitting(composer, {k: v for k, v in job.items() if k != error.key}, seeds, unfit)


def _labelled(job: Job, grid: Grid) -> Job:
    """Among several schemes, a label is for those that have no name of their own."""
    if len(grid.get("scheme", [])) > 1 and job["scheme"] in Scheme.shipped_names():
        return {key: value for key, value in job.items() if key != "scheme.label"}
    return job


def _grid(composer: Composer, entries: Mapping[str, Any]) -> Grid:
    """In a sweep file, a list gives the values, and text is read as it is on the command line."""
    grid = {}
    for key, given in entries.items():
        is_choice = key in schema.PARTS
        if is_choice and (given is None or (isinstance(given, list) and None in given)):
            raise InputError(f"{key} in a sweep file has no value: name an option, or leave it out")
        if is_choice and isinstance(given, dict):
            raise InputError(f"{key} in a sweep file: write its settings as `{key}.<key>: values`")
        if isinstance(given, str):
            given = values_of(composer.session.parser, as_hydra_needs(f"{key}={given}"))
        grid[composer.key_of(key)] = given if isinstance(given, list) else [given]
    return grid


def _overridden(grids: list[Grid], typed: Grid) -> Iterator[Grid]:
    """Typed values replace a grid's own.

    A typed option that only some grids list picks those grids, so `dataset=cifar10` keeps the
    recipe that the sweep file gives CIFAR-10.
    """
    for grid in grids:
        narrowed = grid | typed
        for key in typed.keys() & grid.keys() & schema.PARTS.keys():
            elsewhere = {repr(value) for other in grids for value in other.get(key, [])}
            elsewhere -= set(map(repr, grid[key]))
            narrowed[key] = [value for value in typed[key] if repr(value) not in elsewhere]
        if all(narrowed[key] or not typed[key] for key in typed):
            yield narrowed


def _matches(job: Job, exclusion: Grid) -> bool:
    return all(key == "seed" or job.get(key, ...) in values for key, values in exclusion.items())


def _check(
    composer: Composer, grids: list[Grid], exclusions: list[Grid], given: list[Grid]
) -> None:
    _check_size(sum(prod(map(len, grid.values())) for grid in grids))
    for grid in grids:
        for key, values in grid.items():
            if not values:
                raise InputError(f"{key} has no values, so the sweep has no runs")
            if key.partition(".")[0] in Options.model_fields and any(
                g.get(key) != values[:1] for g in grids
            ):
                raise InputError(f"{key} holds for the whole sweep, and cannot be swept")
            if composer.is_group(key):
                _check_options(composer, key.lstrip("+~"), values)
        _check_baselines_stay(grid)
    for key, values in (item for exclusion in exclusions for item in exclusion.items()):
        swept = [value for grid in given for value in grid.get(key, [])]
        if not swept:
            raise unknown("key to exclude", key, {key for grid in given for key in grid})
        if strangers := [value for value in values if value not in swept]:
            raise unknown(f"{key} to exclude", strangers[0], set(map(str, swept)))


def _check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"the sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}")


def _check_options(composer: Composer, group: str, values: list[Any]) -> None:
    known = composer.session.options_of(group)
    for value in values:
        is_in_subfolder = "/" in str(value)
        is_activation = group == "scheme" and composer.as_activation(value)
        is_file = str(value).removesuffix(".yaml") in known or is_in_subfolder
        if value is not None and not (is_file or is_activation):
            raise unknown(group, value, known)


def _check_baselines_stay(grid: Grid) -> None:
    """`scheme.activation` replaces the activation of every plain scheme."""
    schemes, activations = grid.get("scheme", []), grid.get("scheme.activation")
    if activations and len(schemes) > 1:
        listed = ",".join(map(str, [*schemes, *activations]))
        raise InputError(
            "scheme.activation would replace the activation of every scheme that is swept. "
            f"To compare them, write scheme={listed}"
        )
