"""Our Hydra sweeper: expand, skip what is stored, train, and always end with the tables."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from threading import Thread
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from multiact.config.checks import check_sweep
from multiact.config.composer import Composer
from multiact.config.grids import Expansion, expand
from multiact.config.launchers import PackedLauncher, SlurmLauncher
from multiact.errors import InputError, RunFailed, StoreError
from multiact.launch.inventory import Inventory
from multiact.runs.store import RESULT
from multiact.spec.base import digest
from multiact.spec.options import Sweep

log = logging.getLogger(__name__)


class GridSweeper(Sweeper):
    command = "multiact"  # as it was typed, for the report

    def __init__(self, params: Mapping[str, Any] | None = None) -> None:
        self.params = {key: str(value) for key, value in (params or {}).items()}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        HydraConfig.instance().set_config(config)
        self.master = config
        self.composer = Composer(cast(ConfigLoaderImpl, hydra_context.config_loader), config)
        self.trainer = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        try:
            sweep = Sweep.parse(cast(dict[str, Any], OmegaConf.to_container(self.master.sweep)))
        except InputError as error:
            raise InputError(f"in the sweep file: {error}") from None
        sweep = sweep.model_copy(update={"grid": self.params | sweep.grid})
        expansion = expand(self.composer, sweep, arguments)
        check_sweep(expansion, sweep)
        runs, options = expansion.runs, expansion.options
        inventory = Inventory.take(runs, options)
        if options.dry_run:
            _list(expansion, inventory)
            return
        if stored := len(runs) - len(inventory.pending):
            log.info("%s of %s runs are already stored", f"{stored:,}", f"{len(runs):,}")
        try:
            failures = self._train(expansion, inventory.pending) if inventory.pending else {}
        except (KeyboardInterrupt, StoreError):
            with suppress(StoreError):
                self._tabulate(expansion, inventory, sweep, report=False)
            raise
        self._tabulate(expansion, inventory, sweep)
        if failures:
            lines = [
                f"  {run}: {failures[run.id].strip().splitlines()[-1]}"
                for run in runs
                if run.id in failures
            ]
            where = options.output_dir / "runs" / "<run id>" / RESULT
            heading = f"{len(failures):,} of {len(runs):,} runs failed (tracebacks in {where}):"
            raise RunFailed("\n".join([heading, *lines, "The same command tries them again."]))

    def _train(self, expansion: Expansion, pending: set[str]) -> dict[str, str]:
        if isinstance(self.trainer, SlurmLauncher):
            return self.trainer.train(expansion.runs, pending, expansion.options)
        if isinstance(self.trainer, PackedLauncher):
            # This process only waits from here on, so it can load what the tables will need.
            Thread(target=_import_results).start()
            return self.trainer.train(expansion.runs, pending, expansion.options)
        from multiact.launch.planning import plan

        plan(expansion.runs, pending, expansion.options)  # for its checks, and to fetch the data
        runs = [run for run in expansion.runs if run.id in pending]
        jobs = [{**expansion.jobs[run.experiment.id], "seed": run.seed} for run in runs]
        returns = self.trainer.launch([self.composer.overrides_of(job) for job in jobs], 0)
        return {
            run.id: str(job._return_value)
            for run, job in zip(runs, returns, strict=True)
            if job.status != JobStatus.COMPLETED
        }

    def _tabulate(
        self, expansion: Expansion, inventory: Inventory, sweep: Sweep, report: bool = True
    ) -> None:
        from multiact.results.outputs import Request, publish

        options = expansion.options
        inventory.refresh(expansion.runs, options)
        stored = [inventory.stored[run.id] for run in expansion.runs if run.id in inventory.stored]
        if stored:
            missing = [run for run in expansion.runs if run.id not in inventory.stored]
            folder = options.output_dir / (options.name or self._name(expansion))
            publish(
                Request(stored, missing, options.baseline, sweep.tune, self.command, report), folder
            )

    def _name(self, expansion: Expansion) -> str:
        name = self.master.hydra.runtime.choices.get("sweep")
        if name is None:
            return datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
        # A trial must never replace the tables of the full sweep.
        return f"{name}-{digest(expansion.changes)[:6]}" if expansion.changes else str(name)


def _import_results() -> None:
    for module in ("outputs", "report"):
        import_module(f"multiact.results.{module}")


def _list(expansion: Expansion, inventory: Inventory) -> None:
    states = [inventory.state_of(run) for run in expansion.runs]
    for run, state in zip(expansion.runs, states, strict=True):
        job = expansion.jobs[run.experiment.id]
        settings = "".join(f" {key}={value}" for key, value in job.items() if "." in key)
        print(f"{state:6} {run}{settings}")
    counts = Counter(states)
    tally = ", ".join(f"{counts[state]} {state}" for state in ("done", "failed", "left"))
    print(f"{len(states)} runs: {tally}")
