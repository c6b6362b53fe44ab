"""The runner: give it runs, and it returns their records.

with Runner(options) as runner:
    records = runner.run(runs)
    more = runner.run(proposed_from(records))  # on the same workers, with the data loaded
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

from multiact.identity.fingerprints import Identified, identified, needs_torch
from multiact.runner.pool import Pool
from multiact.runner.progress import Progress
from multiact.runner.recovery import store_failure
from multiact.runs.record import Record, Result
from multiact.runs.store import State
from multiact.spec import machine
from multiact.spec.options import Options
from multiact.spec.run import Experiment, Run
from multiact.worker.messages import IdentifyRequest, Plan, PlanRequest, Terms, Twins

log = logging.getLogger(__name__)


class Launcher(Protocol):
    """Has a plan trained elsewhere, by processes that call `train_share`."""

    def devices(self, options: Options) -> list[str] | None:
        """Those to plan for, if they are not this machine's."""

    def train(self, plan: Plan, terms: Terms) -> dict[str, str]:
        """Returns the traceback of each run that failed."""


class Runner:
    def __init__(
        self, options: Options, launcher: Launcher | None = None, pool: Pool | None = None
    ) -> None:
        self.terms, self.launcher, self.pool = Terms(options), launcher, pool or Pool()
        self.known: dict[Experiment, Experiment] = {}  # those that a worker has identified
        self.rerun_already: set[str] = set()
        self.said: set[str] = set()  # which later rounds do not repeat
        self.slot: int | None = None  # its number, if it is one of several on this machine

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers, once they have saved their checkpoints. A later round starts anew."""
        self.pool.close()

    def run(
        self, runs: Sequence[Run], on_start: Callable[[Plan], None] = lambda _: None
    ) -> list[Record]:
        """A record for each run, trained unless it is done. Those that fail say so in theirs.

        `on_start` is called once the runs have passed their checks, with the plan of training.
        """
        runs = self.identify(runs)
        distinct, options = list({run.id: run for run in runs}.values()), self.terms.options
        # A later round may name a run again, which must not be rerun again.
        to_rerun = [run for run in distinct if options.rerun and run.id not in self.rerun_already]
        self.rerun_already.update(run.id for run in to_rerun)
        if to_rerun:
            self.terms = replace(self.terms, rerun=self.terms.store().rerun_of(to_rerun))

        def start(plan: Plan) -> None:
            on_start(plan)
            if to_rerun and self.terms.rerun:
                self.terms.store().reruns.begin(self.terms.rerun)

        records = self._completed(distinct, start)
        return [records[run.id] for run in runs]

    def for_trials(self, folder: Path) -> "Runner":
        """A runner on the same workers, whose runs go to `folder` and never see the test split."""
        changes = {"output_dir": folder, "save_weights": False, "rerun": False}
        runner = Runner(self.terms.options.model_copy(update=changes), self.launcher, self.pool)
        runner.terms = replace(runner.terms, files=self.terms.files, are_trials=True)
        runner.said = self.said
        return runner

    def identify(self, runs: Sequence[Run]) -> list[Run]:
        """The runs with their true ids, which cover the user's data and code."""
        experiments = list({id(run.experiment): run.experiment for run in runs}.values())
        data_dir = self.terms.options.data_dir
        unknown = [each for each in experiments if needs_torch(each) and each not in self.known]
        if unknown:
            self._start_workers(len(runs))
            found: Identified = self.pool.ask(IdentifyRequest(unknown, data_dir))
            self.known |= zip(unknown, found.experiments, strict=True)
            self.known |= zip(found.experiments, found.experiments, strict=True)
            self.terms = replace(self.terms, files=self.terms.files | found.files)
        true = {
            id(each): self.known[each]
            if needs_torch(each)
            else identified([each], data_dir).experiments[0]
            for each in experiments
        }
        return [Run(true[id(run.experiment)], run.seed) for run in runs]

    def states(self, runs: Sequence[Run]) -> list[State]:
        """Of identified runs. Nothing is trained or written."""
        store = self.terms.store()
        if self.terms.options.rerun:
            store = replace(self.terms, rerun=store.rerun_of(runs)).store()
        return [store.state_of(run.id) for run in runs]

    def train_share(self, runs: Sequence[Run], terms: Terms) -> dict[str, str]:
        """Train a part of another runner's plan. Returns the traceback of each run that failed."""
        self.terms = terms
        records = self._completed(runs, on_start=lambda _: None).values()
        return {record.id: str(record.result.error) for record in records if record.failed}

    def _completed(
        self, runs: Sequence[Run], on_start: Callable[[Plan], None]
    ) -> dict[str, Record]:
        store = self.terms.store()
        records = {r.id: each for r in runs if (each := store.get(r.id)) and store.is_done(each)}
        pending = [run for run in runs if run.id not in records]
        if records:
            log.info("%s of %s runs are already stored", f"{len(records):,}", f"{len(runs):,}")
        plan = self._plan(runs, pending)
        on_start(plan)
        for run in (run for run in pending if run.id in plan.failures):
            log.warning("Failed: %s: %s", run, plan.failures[run.id])
            store_failure(self.terms, Twins(run.id, run, (run,)), plan.failures[run.id])
        failures = plan.failures | self._train(plan)
        for run in pending:
            record = None if run.id in failures else store.get(run.id)
            error = failures.get(run.id, "its result went missing from the store")
            records[run.id] = record or self._failed(run, error)
        store.end_finished_reruns()
        return records

    def _plan(self, runs: Sequence[Run], pending: Sequence[Run]) -> Plan:
        if not pending:
            return Plan([], [])
        self._start_workers(len(pending))
        options = self.terms.options
        devices = self.launcher.devices(options) if self.launcher else None
        request = PlanRequest(runs, {run.id for run in pending}, options, devices, self.slot)
        plan: Plan = self.pool.ask(request)
        for note in plan.notes:
            if note not in self.said:
                log.info(note)
        self.said.update(plan.notes)
        return plan

    def _train(self, plan: Plan) -> dict[str, str]:
        if not plan.packs:
            return {}
        if self.launcher:
            self.pool.close()
            return self.launcher.train(plan, self.terms)
        with Progress(plan, announces=not self.terms.are_trials) as progress:
            self.pool.train(plan, self.terms, progress)
        return progress.failures

    def _start_workers(self, runs: int) -> None:
        """A second starts up while the first plans. More wait until the devices are known."""
        options = self.terms.options
        needs_only_one = self.launcher or options.dry_run or self.slot is not None
        self.pool.start(1 if needs_only_one else min(2, runs, options.workers or machine.cores()))

    def _failed(self, run: Run, error: str) -> Record:
        """Not read from the store, where an earlier result may have kept its place."""
        experiment, folder = run.experiment, self.terms.store().root / run.id
        result = Result("failed", error)
        return Record(run.id, experiment.id, run.seed, experiment.settings, result, folder)
