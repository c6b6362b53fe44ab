"""Our Hydra launchers, and the task that Hydra's own launchers call once per job."""

from collections.abc import Sequence
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from multiact.config import schema
from multiact.config.composer import Composer
from multiact.config.overrides import values_of
from multiact.errors import InputError, RunFailed
from multiact.launch.inventory import Inventory
from multiact.launch.local import train_locally
from multiact.launch.slurm import train_on_slurm
from multiact.runs.store import StoredRun
from multiact.spec.options import Options
from multiact.spec.run import Run


class PackedLauncher(Launcher):
    """Takes the whole multirun, and trains what the store lacks in packs."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.loader, self.config = cast(ConfigLoaderImpl, hydra_context.config_loader), config

    def train(self, runs: Sequence[Run], pending: set[str], options: Options) -> dict[str, str]:
        """Returns the traceback of each run that failed."""
        return train_locally(runs, pending, options)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        """The way in for other sweepers. Ours has the runs already, and calls `train`."""
        composer = Composer(self.loader, self.config)
        jobs = [
            {composer.key_of(text): values_of(composer.parser, text)[0] for text in overrides}
            for overrides in job_overrides
        ]
        if not jobs:
            return []
        runs, options = [composer.runs(job)[0] for job in jobs], composer.options(jobs[0])
        _refuse_dry_run(options)
        distinct = list({run.id: run for run in runs}.values())
        inventory = Inventory.take(distinct, options)
        if inventory.pending:
            self.train(distinct, inventory.pending, options)
            inventory.refresh(distinct, options)
        returns = []
        for run, overrides in zip(runs, job_overrides, strict=True):
            job = JobReturn(overrides=list(overrides), status=JobStatus.COMPLETED)
            try:
                job.return_value = _objective(inventory.stored[run.id])
            except RunFailed as failure:
                job.status, job.return_value = JobStatus.FAILED, failure
            returns.append(job)
        return returns


class SlurmLauncher(PackedLauncher):
    def __init__(self, **settings: Any) -> None:
        self.settings = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(settings)))

    def train(self, runs: Sequence[Run], pending: set[str], options: Options) -> dict[str, str]:
        return train_on_slurm(runs, pending, options, self.settings)


def train_job(config: DictConfig) -> float | None:
    """Train one run in this process, unless it is stored."""
    values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    experiment = schema.experiment_from(values, HydraConfig.get().runtime.choices)
    run, options = Run(experiment, schema.seed_from(values["seed"])), schema.options_from(values)
    _refuse_dry_run(options)
    inventory = Inventory.take([run], options)
    if inventory.pending:
        from multiact.launch.devices import local_devices
        from multiact.launch.planning import plan
        from multiact.launch.trainer import Trainer

        devices = local_devices(options)
        device = devices[HydraConfig.get().job.num % len(devices)]
        Trainer(options, device).train(plan([run], inventory.pending, options, [device]).packs[0])
        inventory.refresh([run], options)
    return _objective(inventory.stored[run.id])


def _objective(stored: StoredRun) -> float | None:
    """What an optimising sweeper gets: validation accuracy, so that it cannot select on test."""
    if stored.failed:
        raise RunFailed(f"run {stored.id} failed:\n{stored.result['error']}")
    accuracy: float | None = stored.result["validation_accuracy"]
    return accuracy


def _refuse_dry_run(options: Options) -> None:
    if options.dry_run:
        raise InputError("dry_run=true needs the default sweeper")
