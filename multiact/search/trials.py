"""Training candidates for their validation scores. No trial sees the test split."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from multiact.errors import RunFailed
from multiact.runner.runner import Runner
from multiact.runs.record import Record
from multiact.runs.searches import Ledger
from multiact.search.candidates import Candidate
from multiact.spec.base import digest
from multiact.spec.run import Experiment, Run, Training
from multiact.spec.scheme import Scheme
from multiact.tasks.metrics import METRICS, Metric, check_offered
from multiact.worker.messages import last_line

# Far from any seed that a user gives the confirmation, and apart for each search.seed.
_FIRST_SEED, _SEEDS_OF_A_SEARCH = 10**12, 100
SHARED_BY_CANDIDATES = {"gated", "lr_factor", "learn_per"}  # of the rivals' scheme
_LEAST_VALIDATION = 0.2  # thousands of candidates would soon fit a smaller split
_BRIEF_SHARE = 4
_MOST_BRIEF_LADDER_EPOCHS = 5

Scores = list[float | None]  # for each seed, with None where a run diverged


class Trial(NamedTuple):
    candidate: Candidate
    seeds: range
    rate: float | None = None  # if it is not the recipe's
    is_brief: bool = False


class Trials:
    """Each round goes into the ledger, so a search that is run again only reads what it has."""

    def __init__(self, base: Experiment, runner: Runner, ledger: Ledger, search_seed: int) -> None:
        self.base, self.runner, self.ledger = base, runner, ledger
        self.first_seed = _FIRST_SEED + _SEEDS_OF_A_SEARCH * search_seed
        self.seconds = 0.0  # those of earlier commands too
        self.clock = time.monotonic()
        self.metric: Metric  # these two are known after the first round
        self.sites: int

    def scores(self, trials: Sequence[Trial]) -> list[Scores]:
        if not trials:
            return []
        round_id = digest([(t.candidate.name, list(t.seeds), t.rate, t.is_brief) for t in trials])
        entry = self.ledger.read(round_id)
        if entry is None:
            entry = self._trained(trials) | {"seconds": time.monotonic() - self.clock}
            self.ledger.write(round_id, entry)
        self.clock, self.seconds = time.monotonic(), self.seconds + entry["seconds"]
        self.metric, self.sites = METRICS[entry["metric"]], entry["sites"]
        scores = iter(entry["scores"])
        return [[next(scores) for _ in trial.seeds] for trial in trials]

    def _trained(self, trials: Sequence[Trial]) -> dict[str, Any]:
        runs = []
        for trial in trials:
            training = _recipe(self.base.training, trial)
            experiment = with_candidate(self.base, trial.candidate, training)
            runs += [Run(experiment, self.first_seed + seed) for seed in trial.seeds]
        records = self.runner.run(runs)
        for run, record in zip(runs, records, strict=True):
            if record.failed:  # it says nothing of the candidate, and must not decide the search
                cause = last_line(str(record.result.error))
                raise RunFailed(f"a trial failed: {run}: {cause}\nThe same command tries it again.")
        metric = _metric_of(records[0], self.runner.terms.options.metric)
        scores = [
            None if each.is_lost("validation", metric) else each.score("validation", metric)
            for each in records
        ]
        return {"scores": scores, "metric": metric.name, "sites": len(records[0].result.sites)}


def with_candidate(base: Experiment, candidate: Candidate, training: Training) -> Experiment:
    kept = base.scheme.model_dump(include=SHARED_BY_CANDIDATES)
    scheme = Scheme.parse({"name": candidate.name, **kept, **candidate.scheme})
    return base.model_copy(update={"scheme": scheme, "training": training})


def _recipe(full: Training, trial: Trial) -> Training:
    changes: dict[str, Any] = {
        "validation": max(full.validation, _LEAST_VALIDATION),
        "lr": trial.rate or full.lr,
    }
    if trial.is_brief and full.protocol == "ladder":
        changes |= {"rungs": 1, "epochs": min(full.epochs, _MOST_BRIEF_LADDER_EPOCHS)}
    elif trial.is_brief:
        length = "steps" if full.steps else "epochs"
        changes[length] = max(1, round(getattr(full, length) / _BRIEF_SHARE))
        changes["warmup"] = full.warmup // _BRIEF_SHARE
    return full.model_copy(update=changes)


def _metric_of(record: Record, asked: str | None) -> Metric:
    check_offered(asked, [metric.name for metric in record.task.metrics])
    return METRICS[asked] if asked else record.task.metric
