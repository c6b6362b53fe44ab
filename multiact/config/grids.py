"""From a sweep file and the command line to the runs of a sweep."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from multiact.config import schema
from multiact.config.composer import Composer, Job
from multiact.config.overrides import MOST_RUNS, as_hydra_needs, values_of
from multiact.errors import InputError, unknown
from multiact.spec.options import Options, Sweep
from multiact.spec.run import Run

Grid = dict[str, list[Any]]  # the values of each key


@dataclass(frozen=True)
class Expansion:
    runs: list[Run]
    jobs: dict[str, Job]  # by experiment id, without the seed
    options: Options
    changes: Grid  # what the command line did to the sweep file's runs or tables


def expand(composer: Composer, sweep: Sweep, arguments: Sequence[str]) -> Expansion:
    typed = {composer.key_of(text): values_of(composer.parser, text) for text in arguments}
    if len(typed.get("sweep", [])) > 1:
        raise InputError("one sweep file at a time: list several grids in it under `grids`")
    harmless = {"sweep", *Options.model_fields} - {"baseline"}
    changes = {key: values for key, values in typed.items() if key not in harmless}
    typed = {key: values for key, values in typed.items() if not key.startswith("sweep.")}
    listed = [_grid(composer, sweep.grid | own) for own in sweep.grids or [{}]]
    exclusions = [_grid(composer, each) for each in sweep.exclude]
    grids = list(_overridden(listed, typed))
    _check(composer, grids, exclusions, [*listed, typed])

    runs: dict[str, Run] = {}
    jobs: dict[str, Job] = {}
    for grid in grids:
        seeds = [schema.seed_from(seed) for seed in grid["seed"]] if "seed" in grid else None
        keys = [key for key in grid if key != "seed"]
        for values in itertools.product(*(grid[key] for key in keys)):
            job = dict(zip(keys, values, strict=True))
            applying = [each for each in exclusions if _matches(job, each)]
            if any("seed" not in each for each in applying):
                continue
            dropped = {seed for each in applying for seed in each["seed"]}
            for run in composer.runs(job, seeds and [s for s in seeds if s not in dropped]):
                runs.setdefault(run.id, run)
                jobs.setdefault(run.experiment.id, job)
    if not runs:
        raise InputError("the sweep has no runs: every combination is excluded or narrowed away")
    options = composer.options(next(iter(jobs.values())))
    return Expansion(list(runs.values()), jobs, options, changes)


def _grid(composer: Composer, entries: Mapping[str, Any]) -> Grid:
    """In a sweep file, a list gives the values, and text is read as it is on the command line."""
    grid = {}
    for key, given in entries.items():
        if isinstance(given, dict) and key in schema.PARTS:
            raise InputError(f"{key} in a sweep file: write its settings as `{key}.<key>: values`")
        if isinstance(given, str):
            given = values_of(composer.parser, as_hydra_needs(f"{key}={given}"))
        grid[composer.key_of(key)] = given if isinstance(given, list) else [given]
    return grid


def _overridden(grids: list[Grid], typed: Grid) -> Iterator[Grid]:
    """Typed values replace a grid's own. A group option that grids list stays with those grids."""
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
    count = sum(prod(map(len, grid.values())) for grid in grids)
    if count > MOST_RUNS:
        raise InputError(f"the sweep has {count:,} runs, and the limit is {MOST_RUNS:,}")
    for grid in grids:
        for key, values in grid.items():
            if not values:
                raise InputError(f"{key} has no values, so the sweep has no runs")
            if key in Options.model_fields and any(g.get(key) != values[:1] for g in grids):
                raise InputError(f"{key} holds for the whole sweep, and cannot be swept")
            if composer.is_group(key):
                known = composer.repository.get_group_options(key.lstrip("+~"))
                for value in (value for value in values if value is not None):
                    if str(value).removesuffix(".yaml") not in known and "/" not in str(value):
                        raise unknown(key.lstrip("+~"), value, known)
    for key, values in (item for exclusion in exclusions for item in exclusion.items()):
        swept = [value for grid in given for value in grid.get(key, [])]
        if not swept:
            raise unknown("key to exclude", key, {key for grid in given for key in grid})
        for value in (value for value in values if value not in swept):
            raise unknown(f"{key} to exclude", value, set(map(str, swept)))
