"""Callers of the runner: Hydra's launchers, other sweepers, Slurm's settings, and Python."""

import logging
import os
import signal
import subprocess
import sys
from statistics import fmean
from unittest.mock import patch

import pandas as pd
import pytest
from conftest import GRID, TINY, finish, options_for, runs_of, train_here

import multiact as library
from multiact.config.other_sweepers import TrialLauncher
from multiact.runner.runner import Runner
from multiact.runner.slurm import Slurm
from multiact.runs.store import Store
from multiact.spec.grouping import grouped


def test_a_runner_keeps_its_workers_between_rounds(folder):
    first, second = runs_of(*TINY, "seed=0,1")
    with Runner(options_for(folder)) as runner:
        (record,) = runner.run([first])
        worker = runner.pool.workers[0].process.pid
        assert runner.run([second, first])[1] == record
        assert runner.pool.workers[0].process.pid == worker


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_hydras_own_launchers_give_the_same_runs(folder, launcher):
    finished = finish("-m", *GRID, f"hydra/launcher={launcher}", "name=t")
    assert finished.status == 0, finished.err
    expected = train_here(runs_of(*GRID), options_for(folder / "packed"))
    table = pd.read_csv("outputs/t/runs.csv")
    assert table.run_id.tolist() == [run.id for run in expected]
    assert table.test_accuracy.tolist() == [run.score("test") for run in expected]


def test_another_sweeper_gets_the_validation_score_of_each_job_in_order(multiact, folder):
    expected = train_here(runs_of(*GRID), options_for(folder / "outputs"))
    returns, launch = [], TrialLauncher.launch

    def noting(*arguments, **keywords):
        returns.extend(launch(*arguments, **keywords))
        return returns

    with patch.object(TrialLauncher, "launch", noting):
        assert multiact(*GRID, "scheme=abs,relu,abs", "hydra/sweeper=basic").status == 0
    scores = [expected[index].score("validation") for index in (1, 0, 1)]
    assert [job.return_value for job in returns] == scores


@pytest.mark.filterwarnings("ignore")  # Optuna's own, of its old age
def test_optuna_maximises_the_mean_over_seeds_and_names_its_best_trial(multiact, folder):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=0")
    finished = multiact(*search, *TINY, "seed=0,1", "training.lr=tag(log,interval(1e-4,1e-1))")
    logging.getLogger("hydra_plugins").handlers.clear()
    store = Store(folder / "outputs")
    trials = grouped(map(store.get, store.ids()), lambda record: record.experiment_id)
    assert list(map(len, trials)) == [2] * 4
    best = max(fmean(record.score("validation") for record in trial) for trial in trials)
    assert f"Best value: {best}" in finished.err


@pytest.mark.parametrize(
    ("limit", "minutes"), [(90, 90), ("2:00:00", 120), ("1-12", 2160), ("5:30", 6)]
)
def test_slurms_ways_of_writing_a_time_limit(limit, minutes):
    slurm = Slurm({"tasks": 1, "requeues": 1, "time": limit, "setup": "module load cuda"})
    assert slurm.parameters == {"time": minutes, "setup": ["module load cuda"]}


def test_sweep_returns_the_tables_and_leaves_the_caller_as_it_was(folder):
    def surroundings():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        loggers = [[*logging.getLogger(name).handlers] for name in (None, "multiact")]
        return dict(os.environ), os.getcwd(), [*sys.argv], handlers, loggers  # noqa: PTH109

    train_here(runs_of(*GRID, "seed=0,1"), options_for(folder / "outputs"))
    before = surroundings()
    results = library.sweep(*GRID, "seed=0,1")
    for name in ("summary", "table"):
        assert getattr(results, name).equals(pd.read_csv(results.folder / f"{name}.csv"))
    assert len(results.runs) == 4
    with pytest.raises(library.InputError, match="Did you mean 'relu'"):
        library.sweep("scheme=rellu")
    assert surroundings() == before


def test_sweep_needs_no_main_guard(folder):
    (folder / "script.py").write_text(
        f"import multiact\nprint('begun')\nprint(len(multiact.sweep(*{GRID}).runs))"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "begun\n2\n"
