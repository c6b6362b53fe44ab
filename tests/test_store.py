"""Stored runs: those of earlier versions, reruns, and managing sweeps."""

import io
import shlex
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import GRID, TINY, options_for, runs_of, train_here, written_at

from multiact import load
from multiact.commands import collect, store
from multiact.engines.single import SingleEngine
from multiact.results import report
from multiact.runs.record import WEIGHTS
from multiact.runs.store import Store


@pytest.fixture
def format_1(folder):
    """What commit 529b13a made of the commands in commands.txt, with `load`'s outputs."""
    shutil.unpack_archive(Path(__file__).with_name("stores") / "format_1.zip", folder)


def test_a_store_of_format_1_gives_the_same_figures_and_trains_nothing(multiact, folder, format_1):
    before = written_at(folder / "outputs")
    tables = {path: pd.read_csv(path) for path in folder.glob("outputs/*/*.csv")}
    assert (len(before), len(tables)) == (12, 9)
    for command in (folder / "commands.txt").read_text().splitlines():
        assert multiact(*shlex.split(command)).status == 0
    assert written_at(folder / "outputs") == before
    for path, earlier in tables.items():
        # Intervals now end at 100, and two seeds give a larger p-value.
        same = earlier.drop(columns=["ci_low", "ci_high", "p_adjusted"], errors="ignore")
        pd.testing.assert_frame_equal(pd.read_csv(path)[same.columns], same)


def test_a_metric_that_is_newer_than_a_run_leaves_its_cell_empty(multiact, folder, format_1):
    finished = multiact("outputs/mixed", "--out", "t", "--metric", "loss", main=collect.main)
    assert "8 runs were stored without loss" in finished.out
    assert pd.read_csv("t/summary.csv")["mean"].isna().all()


def test_a_store_of_format_1_loads_the_same_models(folder, format_1):
    expected = np.load("loaded.npz")
    assert len(expected) == 10
    for run_id, outputs in expected.items():
        model = load(folder / "outputs/runs" / run_id)
        features = 3 if model.classes == ["other", "same"] else 2
        x = torch.linspace(-1, 1, 5 * features).view(5, features)
        np.testing.assert_allclose(model(model.preprocess(x)).detach(), outputs, atol=1e-6)


def test_a_store_of_format_1_can_be_managed(multiact, folder, format_1):
    assert "mixed     8     8" in multiact("list", main=store.main).out
    table = (folder / "outputs/mixed/table.csv").read_text()
    assert multiact("export", "mixed", "away", main=store.main).status == 0
    assert multiact("away", main=collect.main).status == 0
    assert (folder / "away/table.csv").read_text() == table


def test_listing_exporting_and_removing(multiact, folder, monkeypatch):
    def remove(answer):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        return multiact("remove", "a", main=store.main)

    multiact(*GRID, "seed=0,1", "name=a")
    multiact(*GRID, "seed=1", "name=b")
    listed = multiact("list", main=store.main).out.splitlines()
    assert [line.split()[:3] for line in listed[1:]] == [["a", "4", "4"], ["b", "2", "2"]]
    assert listed[2].endswith(" ".join(["multiact", *GRID, "seed=1", "name=b"]))

    summary = (folder / "outputs/a/summary.csv").read_text()
    assert multiact("export", "a", "away", main=store.main).status == 0
    assert "is in use" in multiact("export", "a", "away", main=store.main).err
    for answer in ("", "n\n", "yy\n"):
        assert "and 2 runs" in remove(answer).out
    assert len(written_at(folder / "outputs")) == 4

    (folder / "outputs/a/notes.txt").write_text("mine")
    assert "also in: b" in remove("y\n").out
    assert [path.name for path in folder.glob("outputs/a/*")] == ["notes.txt"]
    assert written_at(folder / "outputs").keys() == {run.id for run in runs_of(*GRID, "seed=1")}
    assert multiact("remove", "b", "--yes", main=store.main).status == 0
    assert not written_at(folder / "outputs")

    assert multiact("away", "--out", "again", main=collect.main).status == 0
    assert (folder / "again/summary.csv").read_text() == summary


def test_where_takes_a_part_of_a_store(multiact):
    multiact(*GRID, "seed=0,1", "training.lr=1e-3,1e-2")
    conditions = ("--where", "training.lr=0.01", "--where", "scheme=abs,tanh")
    assert multiact("outputs", *conditions, "--out", "part", main=collect.main).status == 0
    assert pd.read_csv("part/runs.csv").scheme.tolist() == ["abs", "abs"]
    assert "There are: cross" in multiact("--where", "dataset=mnist", main=collect.main).err


def test_another_sweep_under_one_name_or_in_one_second_replaces_no_table(multiact, folder):
    multiact(*GRID, "name=t")
    first = (folder / "outputs/t/table.csv").read_text()
    multiact(*GRID, "name=t", "dataset=japan")
    assert (folder / "outputs/t.1/table.csv").read_text() == first
    with patch("multiact.runs.sweeps.datetime") as clock:
        clock.now().strftime.return_value = "now"
        multiact(*GRID)
        multiact(*GRID, "dataset=japan")
    assert len(list(folder.glob("outputs/now*/table.csv"))) == 2


def test_a_signal_while_the_report_is_drawn_leaves_no_old_report(multiact, folder):
    multiact(*GRID, "name=t")
    with patch.object(report, "write_report", side_effect=KeyboardInterrupt):
        assert multiact(*GRID, "seed=0,1", "name=t").status == 130
    assert len(pd.read_csv("outputs/t/runs.csv")) == 4
    assert not (folder / "outputs/t/report.html").exists()


def test_a_file_in_the_place_of_a_run_is_named(multiact, folder):
    (folder / "outputs/runs").mkdir(parents=True)
    (folder / "outputs/runs" / runs_of()[0].id).write_text("mine")
    finished = multiact()
    assert finished.status == 2
    assert f"{runs_of()[0].id} is a file" in finished.err


def interrupted(runs, options, steps):
    """Ctrl-C, after so many steps."""
    taken, train_step = [], SingleEngine.train_step

    def step(*arguments):
        taken.append(train_step(*arguments))
        if len(taken) == steps:
            raise KeyboardInterrupt

    with patch.object(SingleEngine, "train_step", step), pytest.raises(KeyboardInterrupt):
        train_here(runs, options)


def test_an_interrupted_rerun_hides_the_old_runs_and_goes_on(folder):
    runs, how = runs_of(*TINY, "seed=0,1"), {"engine": "single", "save_weights": True}
    train_here(runs, options_for(folder, **how))
    rerun = options_for(folder, engine="single", rerun=True)
    interrupted(runs, rerun, steps=3)
    assert [Store(folder).state_of(run.id) for run in runs] == ["done", "done"]
    interrupted(runs, rerun, steps=25)
    assert [Store(folder).state_of(run.id) for run in runs] == ["done", "left"]

    before = written_at(folder)
    records = train_here(runs, rerun)
    assert [written_at(folder)[run.id] == before[run.id] for run in runs] == [True, False]
    assert all(record.has(WEIGHTS) and record.result.generation == 1 for record in records)
    assert not list(folder.glob("reruns/*"))


def test_a_rerun_does_not_resume_what_came_before_it(folder):
    (folder / "mine.py").write_text(
        "from torch import nn\n"
        "def net():\n"
        "    last = nn.Linear(4, 10)\n"
        "    nn.init.constant_(last.weight, float(open('start').read()))\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.ReLU(), last)"
    )
    (folder / "start").write_text("1")
    runs = runs_of("architecture=custom", "architecture._target_=mine.net")
    interrupted(runs, options_for(folder, engine="single", checkpoint_seconds=0), steps=5)
    assert list(folder.glob("checkpoints/[0-9]*"))
    (folder / "start").write_text("0")
    (again,) = train_here(runs, options_for(folder, engine="single", rerun=True))
    (fresh,) = train_here(runs, options_for(folder / "fresh", engine="single"))
    assert again.result.scores == fresh.result.scores
