"""Serving a sweeper that is not ours, such as Optuna's.

A trial's value is its validation score, so that no sweeper can select on the test split.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from multiact.config import schema
from multiact.config.composer import Composer
from multiact.config.launchers import launcher_of, runner_for_this_job
from multiact.config.overrides import values_of
from multiact.disk.writing import writing
from multiact.errors import InputError, RunFailed
from multiact.runner.runner import Runner
from multiact.runs.record import Record
from multiact.runs.scoring import counted_scores, worst_score
from multiact.spec.options import Options
from multiact.spec.run import Run
from multiact.tasks.kinds import TASKS
from multiact.tasks.metrics import METRICS, Metric

log = logging.getLogger(__name__)
# For Optuna, Nevergrad and Ax: the key of the direction, and its values to maximise and minimise.
_DIRECTIONS = [
    ("direction", "maximize", "minimize"),
    ("optim.maximize", True, False),
    ("ax_config.experiment.minimize", False, True),
]


def hand_over(composer: Composer) -> None:
    session, arguments = composer.session, composer.arguments
    settings = session.master.hydra.sweeper
    optimises = not settings._target_.endswith(".BasicSweeper")
    seeds, metric = None, None
    if optimises:
        metric = _metric_of(composer)
        with read_write(session.master.hydra):
            _set_direction(settings, metric)
            seeds, arguments = _without_seeds(composer, settings)
    folder = Path(session.master.hydra.sweep.dir)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)  # where a sweeper writes its result
    plugins = import_module("hydra_plugins._multiact")
    trials = Trials(seeds, metric)
    sweeper = session.sweeper(trials, [plugins.Packed, plugins.Slurm])
    TrialLauncher.composer = composer
    try:
        sweeper.sweep(arguments)
    finally:
        if TrialLauncher.runner:
            TrialLauncher.runner.close()
            TrialLauncher.runner = None


@dataclass(frozen=True)
class Trials:
    """Hydra's task function. A trial is one run, or the mean of a run for each of `seeds`."""

    seeds: list[int] | None
    metric: Metric | None  # unless the sweeper needs no score

    def __call__(self, config: DictConfig) -> float | None:
        """Hydra's own launchers call this for each job."""
        values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        experiment = schema.experiment_from(values, HydraConfig.get().runtime.choices)
        runs = [Run(experiment, seed) for seed in self.seeds or [schema.seed_from(values["seed"])]]
        options = schema.options_from(values)
        self.check(runs, options)
        return self.score(runner_for_this_job(options).run(runs))

    def check(self, runs: Sequence[Run], options: Options) -> None:
        if options.dry_run:
            raise InputError("dry_run=true needs the default sweeper")
        if self.metric and not all(run.experiment.training.validation for run in runs):
            raise InputError("this sweeper needs a validation split, but training.validation is 0")

    def score(self, records: Sequence[Record]) -> float | None:
        for record in records:
            if record.failed:
                raise RunFailed(f"run {record.id} failed:\n{record.result.error}")
        metric = self.metric or records[0].task.metric
        worst = worst_score(records, "validation", metric)
        scores = counted_scores(records, "validation", metric, worst)
        if self.metric and not scores:
            raise InputError(f"run {records[0].id} has no {metric.name}: see metric and rerun")
        return fmean(scores.values()) if scores else None


class TrialLauncher(Launcher):
    """Trains a whole batch of trials in packs. Hydra builds it, so it is told the rest here."""

    composer: Composer
    runner: Runner | None = None

    def __init__(self, **_: Any) -> None:
        pass

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.trials = cast(Trials, task_function)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        composer, parser = self.composer, self.composer.session.parser
        jobs = [
            {composer.key_of(text): values_of(parser, text)[0] for text in overrides}
            for overrides in job_overrides
        ]
        if not jobs:
            return []
        trials = [composer.runs(job, self.trials.seeds) for job in jobs]
        runs, options = [run for trial in trials for run in trial], composer.options(jobs[0])
        self.trials.check(runs, options)
        runner = TrialLauncher.runner or Runner(options, launcher_of(composer.session))
        TrialLauncher.runner = runner
        records = iter(runner.run(runs))
        returns = []
        for trial, overrides in zip(trials, job_overrides, strict=True):
            job = JobReturn(overrides=list(overrides), status=JobStatus.COMPLETED)
            try:
                job.return_value = score = self.trials.score([next(records) for _ in trial])
                settings = " ".join(each.lstrip("+") for each in overrides)
                name = (
                    self.trials.metric.column("validation") if self.trials.metric else "validation"
                )
                log.info("%s: %s %s", settings, name, score)
            except RunFailed as failure:
                job.status, job.return_value = JobStatus.FAILED, failure
            returns.append(job)
        return returns


def _metric_of(composer: Composer) -> Metric:
    """A sweeper must know its direction before the first trial, and the data decides that."""
    job = {}
    for text in composer.arguments:
        with suppress(InputError):  # an interval has no first value, and does not name the data
            job[composer.key_of(text)] = values_of(composer.session.parser, text)[0]
    job.pop("seed", None)
    options, dataset = composer.options(job), composer.runs(job, [0])[0].experiment.dataset
    if options.metric:
        return METRICS[options.metric]
    task: str = "text" if dataset.is_text else dataset.task or "classification"
    if not dataset.task and (dataset.path or dataset.target):
        from multiact.data.sources import load_samples

        task = load_samples(dataset, options.data_dir).task
    return TASKS[task].metrics[0]


def _set_direction(settings: DictConfig, metric: Metric) -> None:
    for key, to_maximise, to_minimise in _DIRECTIONS:
        if OmegaConf.select(settings, key) is not None:
            OmegaConf.update(settings, key, to_maximise if metric.higher_is_better else to_minimise)


def _without_seeds(composer: Composer, settings: DictConfig) -> tuple[list[int] | None, list[str]]:
    """The seeds and the other arguments. Left to a sweeper, seeds would be searched for luck."""
    given = [each for each in composer.arguments if composer.key_of(each) == "seed"]
    others = [each for each in composer.arguments if each not in given]
    if "seed" in (settings.get("params") or {}):
        with open_dict(settings.params):
            given.insert(0, f"seed={settings.params.pop('seed')}")
    if not given:
        return None, others
    return list(map(schema.seed_from, values_of(composer.session.parser, given[-1]))), others
