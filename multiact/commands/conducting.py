"""A sweep from beginning to end: read the command, run the runs, and always write the tables."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from threading import Thread

from multiact.commands.console import show, show_log
from multiact.config.checks import check_arguments
from multiact.config.launchers import launcher_of
from multiact.config.other_sweepers import hand_over
from multiact.config.reading import Command, Request, explaining_hydras_errors, request_from
from multiact.errors import InputError, RunFailed, StoreError
from multiact.results.cells import cells_of
from multiact.results.layout import Layout, giving_way
from multiact.results.wording import Show
from multiact.runner.pool import Pool
from multiact.runner.runner import Runner
from multiact.runs.record import RESULT, Record
from multiact.runs.sweeps import Manifest, claim_folder, listings_of_runs
from multiact.search.rates import Rates
from multiact.search.searching import searched
from multiact.spec.run import Run
from multiact.tasks.metrics import check_offered
from multiact.worker.messages import Plan, last_line


def conduct(arguments: Sequence[str], show: Show = show, needs_tables: bool = False) -> Path | None:
    """Returns the folder of the tables, if the command is one that writes them."""
    with explaining_hydras_errors(), closing(Pool()) as pool:
        command = Command(arguments)
        if command.only_asks:
            _refuse_if(needs_tables, "a flag that only asks Hydra")
            command.answer()
            return None
        pool.start(1)  # which imports PyTorch while the configs are read
        composer = command.open()
        with composer.session.calling_back():
            if composer.session.master.hydra.sweeper._target_:
                _refuse_if(needs_tables, "another sweeper")
                pool.close()
                show_log("hydra_plugins")  # where a sweeper names its best trial
                hand_over(composer)
                return None
            request = request_from(composer)
            _refuse_if(needs_tables and request.expansion.options.dry_run, "dry_run=true")
            runner = Runner(request.expansion.options, launcher_of(composer.session), pool)
            return _Sweep(request, runner, command.text, show).conduct()


class _Sweep:
    def __init__(self, request: Request, runner: Runner, command: str, show: Show) -> None:
        self.request, self.runner, self.show = request, runner, show
        self.options = request.expansion.options
        identified = runner.identify(request.expansion.runs)
        check_arguments(request.expansion, identified)
        self.jobs = dict(zip((run.id for run in identified), request.expansion.jobs, strict=True))
        self.runs = _distinct(identified)
        self.manifest = _checked_question(_manifest(command, self.runs, request), request)
        self.rates: Rates | None = None  # of a search's confirmation
        self.folder: Path | None = None
        self.importing = Thread(target=_import_results)

    def conduct(self) -> Path | None:
        if self.options.dry_run:
            self._list()
            return None
        if self.request.sweep.searches:
            self._search()
        try:
            records = self.runner.run(self.runs, on_start=self._start)
            while added := self._next_round(records):
                records += self.runner.run(added, on_start=self._start)
        except (KeyboardInterrupt, StoreError):
            self.runner.close()
            store = self.runner.terms.store()
            with suppress(StoreError):
                self._tabulate(
                    [r for run in self.runs if (r := store.get(run.id))], with_report=False
                )
            raise
        self.runner.close()
        self._tabulate(records, with_report=True)
        self._name_failures(records)
        return self.folder

    def _search(self) -> None:
        """The sweep so far holds the rivals, and becomes the confirmation."""
        question = self.manifest
        if question.compare or question.focus:
            raise InputError(
                "a search compares schemes with the best named one: give no focus or compare"
            )
        runs, self.rates, best_named, found = searched(self.runs, self.options.search, self.runner)
        self.runs = _distinct(self.runner.identify(runs))
        self.manifest = replace(
            question,
            listings=listings_of_runs(self.runs),
            found=found,
            baseline=question.baseline or best_named,
            tune=list(dict.fromkeys([*question.tune, "training.lr"])),
            order={"scheme": [each.formula for each in found.finalists]} | question.order,
        )

    def _start(self, plan: Plan) -> None:
        if self.folder:  # a later round
            self.folder = claim_folder(self.folder.parent, self.folder.name, self.manifest)
            return
        check_offered(self.options.metric, plan.metrics)
        self.folder = claim_folder(self.options.output_dir, self.request.name, self.manifest)
        # This process only waits from here on, so it can load what the tables will need.
        if plan.packs:
            self.importing.start()

    def _next_round(self, records: Sequence[Record]) -> list[Run]:
        """Its runs, which become part of the sweep."""
        if not (self.rates or self.manifest.is_sequential):
            return []
        if self.importing.is_alive():
            self.importing.join()
        from multiact.commands import rounds

        so_far = self.manifest, self.runs, records
        added = rounds.further_rates(*so_far, self.rates) if self.rates else []
        if not added and self.manifest.is_sequential:
            added = rounds.more_seeds(*so_far, self.options)
        self.runs += added
        self.manifest = replace(self.manifest, listings=listings_of_runs(self.runs))
        return added

    def _tabulate(self, records: Sequence[Record], with_report: bool) -> None:
        if self.importing.is_alive():
            self.importing.join()
        from multiact.results.outputs import publish

        if self.folder:
            # Another sweep may have taken the name meanwhile.
            self.folder = claim_folder(self.folder.parent, self.folder.name, self.manifest)
            publish(self.manifest, records, self.folder, self.show, with_report)

    def _list(self) -> None:
        states, lines = self.runner.states(self.runs), []
        for run, state in zip(self.runs, states, strict=True):
            job = self.jobs[run.id]
            settings = "".join(f" {key}={value}" for key, value in job.items() if "." in key)
            lines.append(f"{state:6} {run}{settings}")
        counts = Counter(states)
        tally = ", ".join(f"{counts[state]} {state}" for state in ("done", "failed", "left"))
        self.show("\n".join([*lines, f"{len(states)} runs: {tally}"]))
        if self.request.sweep.searches:
            self.show("A search comes before these rivals, and each is tried at several rates.")
        if self.manifest.is_sequential:
            self.show(f"This first round may grow to {self.options.most_seeds} seeds a row.")

    def _name_failures(self, records: Sequence[Record]) -> None:
        failed: list[tuple[Run, Record]] = [
            pair for pair in zip(self.runs, records, strict=True) if pair[1].failed
        ]
        if failed:
            lines = [f"  {run}: {last_line(str(record.result.error))}" for run, record in failed]
            where = self.options.output_dir / "runs" / "<run id>" / RESULT
            heading = f"{len(failed):,} of {len(self.runs):,} runs failed (tracebacks in {where}):"
            raise RunFailed("\n".join([heading, *lines, "The same command tries them again."]))


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """The same function under two names is one run in the store, but two rows in the tables."""
    first_seen: dict[tuple[str, str], Run] = {}
    for run in runs:
        first_seen.setdefault((run.id, run.experiment.scheme.name), run)
    return list(first_seen.values())


def _manifest(command: str, runs: Sequence[Run], request: Request) -> Manifest:
    options = request.expansion.options
    return Manifest(
        command,
        listings_of_runs(runs),
        baseline=options.baseline,
        focus=options.focus,
        compare=options.compare,
        metric=options.metric,
        margin=options.margin,
        tune=request.sweep.tune,
        order=request.sweep.order,
        is_sequential=request.expansion.is_sequential,
    )


def _checked_question(manifest: Manifest, request: Request) -> Manifest:
    """Before anything trains. A sweep file's choice gives way to the command line."""
    if not (manifest.baseline or manifest.focus or manifest.compare):
        return manifest
    cells, typed = cells_of(manifest.listings, []), request.expansion.changes
    has_other_rows = (manifest.compare or "scheme") in typed
    manifest = giving_way(manifest, cells, typed, has_other_rows)
    Layout(cells, manifest).check(cells)
    return manifest


def _refuse_if(needs_tables: bool, cause: str) -> None:
    if needs_tables:
        raise InputError(f"with {cause} there are no tables to return: use the `multiact` command")


def _import_results() -> None:
    for module in ("outputs", "report"):
        import_module(f"multiact.results.{module}")
