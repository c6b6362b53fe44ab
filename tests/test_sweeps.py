"""Whole sweeps, through the command and its workers."""

import json
import os
import pty
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from conftest import (
    GRID,
    TINY,
    finish,
    options_for,
    runs_of,
    start,
    timeless,
    train_here,
    wait_for,
    written_at,
)

from multiact.commands import collect
from multiact.runs.record import HISTORY, WEIGHTS
from multiact.runs.store import Store
from multiact.spec.shipped import ROOT
from multiact.worker.messages import Terms, TrainRequest
from multiact.worker.planning import plan
from multiact.worker.trainer import Stopped, Trainer


def checkpoints(output_dir):
    return list(output_dir.glob("checkpoints/[0-9]*-*"))


def test_a_sweep_stores_repeats_grows_and_heals(multiact, folder):
    first = multiact("-m", *GRID, "seed=0,1", "name=t")
    assert first.status == 0
    assert "Training 4 runs" in first.err
    assert all(len(line) <= 80 for line in first.out.splitlines()[:-1])
    before, report = written_at(folder / "outputs"), folder / "outputs/t/report.html"
    drawn_at, table = report.stat().st_mtime_ns, timeless("outputs/t/runs.csv")
    result = json.loads(next(folder.glob("outputs/runs/*/result.json")).read_text())
    assert (result["format"], result["engine"], result["device"]) == (2, "pack", "cpu")
    assert result["versions"]["torch"] == torch.__version__.split("+")[0]

    assert "Training" not in multiact(*GRID, "seed=0,1", "name=t").err
    assert report.stat().st_mtime_ns == drawn_at
    assert "6 runs: 4 done, 0 failed, 2 left" in multiact(*GRID, "seed=0,1,2", "dry_run=true").out

    damaged = folder / "outputs/runs" / before.popitem()[0] / "predictions.npy"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\x07")
    grown = multiact(*GRID, "seed=range(3)", "name=t")
    assert f"{damaged} is damaged" in grown.err
    assert "Training 3 runs" in grown.err
    assert before.items() <= written_at(folder / "outputs").items()
    assert timeless("outputs/t/runs.csv").query("seed < 2").reset_index(drop=True).equals(table)
    assert not list(folder.glob("outputs/checkpoints/*"))


def test_a_rerun_killed_at_random_moments_mixes_nothing_and_ends_as_an_unbroken_one(
    multiact, folder
):
    # The runs differ in length, so that they are stored one after another.
    sweep = (
        *("scheme=abs,everytime_triple", "architecture.width=100", "name=t", "device=cpu"),
        *("training.epochs=5,15,45", "training.batch_size=16", "workers=2"),
    )
    assert multiact(*sweep).status == 0
    whole, output_dir = timeless("outputs/t/runs.csv"), folder / "outputs"
    # Moments are shares of the training time, so that a fast machine is interrupted as often.
    duration = pd.read_csv("outputs/t/runs.csv").seconds.sum() / 2
    moments, kills, first, finished = random.Random(0), 0, written_at(output_dir), {}
    while True:
        process = start(*sweep, "rerun=true", f"checkpoint_seconds={duration / 8:.4f}")
        earlier = checkpoints(output_dir)
        wait_for(lambda p=process, e=earlier: checkpoints(output_dir) != e or p.poll() is not None)
        time.sleep(duration * moments.uniform(0.15, 0.3) * 3**kills)
        if process.poll() is not None:
            break
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        kills, finished = kills + 1, dict(written_at(output_dir).items() - first.items()) | finished

        assert multiact("outputs", "--out", "now", main=collect.main).status == 0
        listed = pd.read_csv("now/runs.csv", dtype=str).run_id
        assert len({Store(output_dir).get(each).result.generation for each in listed}) == 1
        if len(finished) == len(first):  # the same command would now begin another rerun
            break
    assert kills >= 1
    assert multiact(*sweep).status == 0
    assert finished.items() <= written_at(output_dir).items()
    assert not first.items() & written_at(output_dir).items()
    assert timeless("outputs/t/runs.csv").equals(whole)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("engine", ["auto", "single"])
def test_runs_go_on_from_the_middle_of_an_epoch_and_a_rung(folder, engine, device):
    layers = "[flatten,{dense:width},batch_norm,site,{dropout:0.2},{dense:classes}]"
    runs = runs_of(
        *("scheme=everytime_triple", "training=ladder", "training.rungs=2", *TINY),
        *(f"architecture.layers={layers}", "architecture.depth=null"),
        *("scheme.palette=[swish,tanh]", "seed=0,1" if engine == "auto" else "seed=0"),
    )
    how = {"engine": engine, "save_weights": True, "device": device}
    unbroken = train_here(runs, options_for(folder / "whole", **how))

    options = options_for(folder, **how)
    (pack,) = plan(runs, {run.id for run in runs}, options).packs
    request, stop, asked = TrainRequest(pack, device, Terms(options)), threading.Event(), []
    stop.is_set = lambda: asked.append(1) or len(asked) > 100
    with pytest.raises(Stopped):
        Trainer(request, lambda _: None, stop).train()
    assert len(checkpoints(folder)) == 1
    asked.clear()  # the 144 steps of a whole run would be stopped again
    Trainer(request, lambda _: None, stop).train()

    for whole in unbroken:
        resumed = Store(folder).get(whole.id)
        weights = (torch.load(run.read(WEIGHTS))["weights"] for run in (whole, resumed))
        torch.testing.assert_close(*weights, atol=0, rtol=0)
        assert resumed.read(HISTORY).read() == whole.read(HISTORY).read()


@pytest.mark.parametrize("how", ["ctrl_c", "kill_parent"])
def test_stopping_leaves_no_orphan_and_ctrl_c_writes_the_tables(folder, how):
    process = start("dataset=cross", "training.epochs=1,1000000", "name=t", "device=cpu")
    wait_for(lambda: written_at(folder / "outputs"))
    children = psutil.Process(process.pid).children(recursive=True)
    if how == "ctrl_c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    out, err = process.communicate(timeout=30)  # the pipes close only when every worker has gone
    assert len(children) >= 1
    assert "Traceback" not in err
    if how == "ctrl_c":
        assert process.returncode == 130
        assert "1 missing" in out
        assert len(pd.read_csv("outputs/t/runs.csv")) == 1


def test_a_terminal_shows_loss_and_score_beside_the_time_left(folder):
    ours, theirs = pty.openpty()
    process = start("dataset=cross", "training.epochs=20000", "device=cpu", stderr=theirs)
    os.close(theirs)
    shown = ""
    while not re.search(r"\d:\d\d left, loss [\d.e-]+, validation [\d.]+%", shown):
        shown += os.read(ours, 1000).decode(errors="replace")  # raises if the command has ended
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    os.close(ours)
    assert "\n" not in shown.partition("%")[2]


FAULTY = """
import os, pathlib, torch
def is_training(x):
    return len(x) == 128 and not pathlib.Path("mended").exists()
def raises(x):
    if is_training(x):
        raise RuntimeError("no luck")
    return x.abs() + torch.rand(())
def dies(x):
    if is_training(x):
        os._exit(3)
    return x.abs() + torch.rand(())
"""


def test_failure_stays_local_and_the_next_command_retries(multiact, folder):
    (folder / "faulty.py").write_text(FAULTY)
    sweep = ("dataset=cross", "scheme.activation=faulty.raises,faulty.dies,tanh", "name=t")
    process = start(*sweep)
    process.stdout.close()  # as `head` does, which must not hide the failure
    err = process.stderr.read()
    summary = err[err.index("2 of 3 runs failed") :]
    assert process.wait() == 1
    assert "RuntimeError: no luck" in summary
    assert "died with exit code 3" in summary
    assert sorted(pd.read_csv("outputs/t/runs.csv").status) == ["done", "failed", "failed"]
    results = folder.glob("outputs/runs/*/result.json")
    assert any("in raises" in path.read_text() for path in results)
    assert "1 done, 2 failed, 0 left" in multiact(*sweep, "dry_run=true").out

    (folder / "mended").touch()
    assert multiact(*sweep).status == 0


def test_two_sweeps_share_a_folder_and_train_no_run_twice(folder):
    (folder / "counted.py").write_text(
        "import torch\n"
        "def act(x):\n"
        "    if x.requires_grad and len(x) == 80: open('epochs', 'a').write('.')\n"
        "    return x.abs() + torch.rand(())"
    )
    sweep = ("dataset=cross", "scheme.activation=counted.act", "training.epochs=20", "workers=1")
    processes = [start(*sweep, f"seed=range({n},{n + 4})", f"name=s{n}") for n in (0, 1)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert len((folder / "epochs").read_text()) == 5 * 20
    assert pd.read_csv("outputs/s1/runs.csv").seed.tolist() == [1, 2, 3, 4]


def test_a_trial_of_a_sweep_file_gets_a_folder_of_its_own(multiact, folder):
    multiact("sweep=demo", "seed=0", "scheme=abs", "training.epochs=1")
    assert [path.parent.name[:5] for path in folder.glob("outputs/*/table.csv")] == ["demo-"]


def test_twenty_thousand_classes_train(multiact, folder):
    x, y = np.arange(20_000.0), np.arange(20_000)
    np.savez("many.npz", x_train=x, y_train=y, x_test=x[:100], y_test=y[:100])
    many = ("dataset=npz", "dataset.path=many.npz", "architecture.width=2", "training.epochs=1")
    assert multiact(*many, "training.validation=0", "name=t").status == 0
    assert pd.read_csv("outputs/t/runs.csv").parameters[0] == 4 + 3 * 20_000


def test_the_wheel_runs_the_readmes_formula_outside_the_checkout(folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(folder.glob("dist/*.whl")), "site", "zip")
    (folder / "mine/training").mkdir(parents=True)
    (folder / "mine/training/gentle.yaml").write_text("lr: 0.0005")
    installed = os.environ | {"PYTHONPATH": str(folder / "site")}
    where = [sys.executable, "-c", "from multiact.spec.shipped import CONF; print(CONF)"]
    assert subprocess.check_output(where, env=installed, text=True).startswith(str(folder))

    mine = ("--config-dir", "mine", "training=gentle", "scheme=relu,gelu,x * tanh(exp(x))")
    finished = finish(*mine, "-m", "sweep=demo", "seed=0,1", "training.epochs=2", env=installed)
    assert finished.status == 0, finished.err
    assert re.search(r"x \* tanh\(exp\(x\)\) +\d+\.\d\d ± ", finished.out)
    assert len(list(folder.glob("outputs/demo-*/report.html"))) == 1
