"""Whole sweeps, through the command and its workers."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
import pytest
import torch
from conftest import TINY, options_for, runs_of, start, timeless, train_here, wait_for
from multiact.launch import choosing, planning, trainer

from multiact.engines.pack import PackEngine
from multiact.errors import InputError, StoreError
from multiact.runs.store import HISTORY, WEIGHTS, Store
from multiact.spec.shipped import ROOT
from multiact.worker.devices import local_devices
from multiact.worker.preflight import Profile

GRID = ("dataset=cross", "scheme=relu,abs", "training.epochs=3", "device=cpu")


def written_at(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("runs/*/result.json")}


def test_a_sweep_stores_repeats_grows_and_heals(multiact, folder):
    first = multiact("-m", *GRID, "seed=0,1", "name=t")
    assert (first.status, "Training 4 runs" in first.err) == (0, True), first.err
    assert all(len(line) <= 80 for line in first.out.splitlines()[:-1])
    before, report = written_at(folder / "outputs"), folder / "outputs/t/report.html"
    drawn_at, table = report.stat().st_mtime_ns, timeless("outputs/t/runs.csv")
    result = json.loads(next(folder.glob("outputs/runs/*/result.json")).read_text())
    assert (result["format"], result["engine"], result["device"]) == (1, "pack", "cpu")
    assert (result["versions"]["torch"], result["git_commit"]) == (
        torch.__version__.split("+")[0],
        None,
    )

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


def test_a_sweep_killed_at_random_moments_ends_as_an_unbroken_one(multiact, folder):
    sweep = (
        *("scheme=abs,everytime_triple", "seed=range(3)", "architecture.width=300", "name=t"),
        *("training=ladder", "training.epochs=40", "training.batch_size=16"),
        *("device=cpu", "workers=2"),
    )
    assert multiact(*sweep, "output_dir=whole").status == 0
    # Moments are shares of the training time, so that a fast machine is interrupted as often.
    duration = pd.read_csv("whole/t/runs.csv").seconds.sum() / 2
    moments, kills, finished = random.Random(0), 0, {}
    while True:
        process = start(*sweep, "output_dir=broken", f"checkpoint_seconds={duration / 100:.4f}")
        started = time.time_ns()

        def training(process=process, started=started):
            changed = folder / "broken/checkpoints"
            saving = any(changed.glob("*.pack")) and changed.stat().st_mtime_ns > started
            return saving or process.poll() is not None

        wait_for(training)
        time.sleep(duration * moments.uniform(0.04, 0.08) * 2.5**kills)
        if process.poll() is not None:
            break
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        kills, finished = kills + 1, written_at(folder / "broken") | finished
    assert (process.returncode, kills >= 2) == (0, True), process.communicate()
    assert finished.items() <= written_at(folder / "broken").items()
    assert timeless("broken/t/runs.csv").equals(timeless("whole/t/runs.csv"))


@pytest.mark.parametrize("engine", ["auto", "single"])
def test_a_run_goes_on_from_the_middle_of_an_epoch_and_a_rung(folder, engine):
    layers = "[flatten,{dense:width},batch_norm,site,{dropout:0.2},{dense:classes}]"
    runs = runs_of(
        *("scheme=everytime_triple", "training=ladder", "training.rungs=2", *TINY),
        *(f"architecture.layers={layers}", "architecture.depth=null"),
    )
    (whole,) = train_here(runs, options_for(folder / "whole", engine=engine, save_weights=True))
    options = options_for(folder, engine=engine, save_weights=True)
    (pack,) = planning.plan(runs, {runs[0].id}, options).packs
    stop, asked = threading.Event(), []
    stop.is_set = lambda: asked.append(1) or len(asked) > 100
    with pytest.raises(KeyboardInterrupt):
        trainer.Trainer(options, "cpu", stop=stop).train(pack)
    asked.clear()  # the 144 steps of the whole run would be stopped again
    trainer.Trainer(options, "cpu", stop=stop).train(pack)
    resumed = Store(folder).get(runs[0])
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
        assert (process.returncode, "1 missing" in out) == (130, True)
        assert len(pd.read_csv("outputs/t/runs.csv")) == 1


FAULTY = """
import os, pathlib
def raises(x):
    if x.requires_grad and not pathlib.Path("mended").exists():
        raise RuntimeError("no luck")
    return x.abs()
def dies(x):
    if x.requires_grad and not pathlib.Path("mended").exists():
        os._exit(3)
    return x.abs()
"""


def test_failure_stays_local_and_the_next_command_retries(multiact, folder):
    (folder / "faulty.py").write_text(FAULTY)
    sweep = ("dataset=cross", "scheme.activation=faulty.raises,faulty.dies,tanh", "name=t")
    finished = multiact(*sweep)
    summary = finished.err[finished.err.index("2 of 3 runs failed") :]
    assert finished.status == 1
    assert "RuntimeError: no luck" in summary
    assert "died with exit code 3" in summary
    assert sorted(pd.read_csv("outputs/t/runs.csv").status) == ["done", "failed", "failed"]
    assert any(
        "in raises" in path.read_text() for path in folder.glob("outputs/runs/*/result.json")
    )
    assert "1 done, 2 failed, 0 left" in multiact(*sweep, "dry_run=true").out
    (folder / "mended").touch()
    assert multiact(*sweep).status == 0


def test_a_pack_that_runs_out_of_memory_is_split(folder):
    sizes = []

    def small_device(runs, data):
        sizes.append(len(runs))
        if len(runs) > 2:
            raise torch.OutOfMemoryError
        return PackEngine(runs, data)

    with patch.object(trainer, "PackEngine", small_device):
        stored = train_here(runs_of(*TINY, "seed=range(5)"), options_for(folder))
    assert sizes == [5, 2, 3, 1, 2]
    assert [run.result["status"] for run in stored] == ["done"] * 5


def test_a_full_disk_or_a_failed_rerun_costs_no_stored_run(folder):
    runs, options = runs_of(*TINY, "seed=0,1"), options_for(folder)
    train_here(runs[:1], options)
    before, rerun = written_at(folder), options_for(folder, rerun=True)
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        patch.object(Path, "write_bytes", side_effect=full),
        pytest.raises(StoreError, match="space"),
    ):
        train_here(runs, rerun)
    with patch.object(trainer, "PackEngine", side_effect=RuntimeError):
        train_here(runs[:1], rerun)
    assert written_at(folder) == before
    assert [run.result["status"] for run in train_here(runs, options)] == ["done", "done"]
    assert train_here(runs, options_for(folder, save_weights=True))[0].has(WEIGHTS)


def test_two_sweeps_share_a_folder_and_train_no_run_twice(folder):
    (folder / "counted.py").write_text(
        "def act(x):\n    if x.requires_grad: open('steps', 'a').write('.')\n    return x.abs()"
    )
    sweep = ("dataset=cross", "scheme.activation=counted.act", "training.epochs=20", "workers=1")
    processes = [start(*sweep, f"seed=range({n},{n + 4})", f"name=s{n}") for n in (0, 1)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert len((folder / "steps").read_text()) == 5 * 20 * 6
    assert pd.read_csv("outputs/s1/runs.csv").seed.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_hydras_own_launchers_give_the_same_runs(folder, launcher):
    process = start("-m", *GRID, f"hydra/launcher={launcher}", "name=t")
    expected = train_here(runs_of(*GRID), options_for(folder / "packed"))
    assert process.wait(120) == 0, process.communicate()
    table = pd.read_csv("outputs/t/runs.csv")
    assert table.run_id.tolist() == [run.id for run in expected]
    assert table.test_accuracy.tolist() == [run.result["test_accuracy"] for run in expected]


def test_another_sweeper_gets_validation_accuracy_for_each_job_in_order(multiact, folder):
    from multiact.config.launchers import PackedLauncher

    expected = train_here(runs_of(*GRID), options_for(folder / "outputs"))
    returns, launch = [], PackedLauncher.launch
    with patch.object(
        PackedLauncher, "launch", lambda *a, **k: returns.extend(launch(*a, **k)) or returns
    ):
        assert multiact(*GRID, "scheme=abs,relu,abs", "hydra/sweeper=basic").status == 0
    accuracies = [expected[index].result["validation_accuracy"] for index in (1, 0, 1)]
    assert [job.return_value for job in returns] == accuracies


def test_a_trial_of_a_sweep_file_gets_a_folder_of_its_own(multiact, folder):
    trial = ("sweep=demo", "seed=0", "scheme=abs", "training.epochs=1")
    train_here(runs_of(*trial), options_for(folder / "outputs"))
    multiact(*trial)
    assert [path.parent.name[:5] for path in folder.glob("outputs/*/table.csv")] == ["demo-"]


def test_identical_networks_train_once(folder):
    runs = runs_of("sweep=paper", "dataset=digits", "training=default", "seed=0")
    planned = planning.plan(runs, {run.id for run in runs}, options_for(folder))
    names = [{r.experiment.scheme.name for r in t.runs} for p in planned.packs for t in p.members]
    assert (len(runs), len(names)) == (15, 11)
    assert any(each >= {"sigmoid", "alternate_double", "alternate_triple"} for each in names)


def test_a_resumed_sweep_keeps_its_packs(folder):
    runs, options = runs_of(*TINY, "seed=range(9)"), options_for(folder, workers=3)
    whole = planning.plan(runs, {run.id for run in runs}, options).packs
    assert planning.plan(runs, {run.id for run in runs[3:]}, options).packs == whole[1:]


@pytest.mark.parametrize(("channels", "engine"), [(16, "pack"), (128, "single")])
def test_wide_convolutions_are_left_to_pytorch_on_the_cpu(folder, channels, engine):
    block = f"{{conv:{{channels:{channels},kernel:3}}}},site"
    layers = f"architecture.layers=[{block},{block},flatten,{{dense:classes}}]"
    runs = runs_of("architecture=cnn", layers)
    for device, expected in [("cpu", engine), ("cuda:0", "pack")]:
        (pack,) = planning.plan(runs, {runs[0].id}, options_for(folder), [device]).packs
        assert pack.engine == expected


@pytest.mark.parametrize(
    ("has_bfloat16", "cores", "engine"),
    [(True, 2, "single"), (True, 1, "pack"), (False, 2, "pack")],
)
def test_pytorch_spreads_bfloat16_convolutions(monkeypatch, has_bfloat16, cores, engine):
    monkeypatch.setattr(choosing, "cpu_has", lambda feature: has_bfloat16)
    (run,) = runs_of("architecture=cnn", "precision=bfloat16")
    heavy = Profile([], 0, 0, multiplications=10**6, wide_multiplications=0)
    assert choosing.choose(run.experiment, heavy, "auto", True, cores).engine == engine


def test_devices(folder, monkeypatch):
    def devices(gpus, **changes):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return local_devices(options_for(folder, **{"workers": None} | changes))

    assert devices(3, device="auto") == ["cuda:0", "cuda:1", "cuda:2"]
    assert devices(3, device="cuda:1", workers=2) == ["cuda:1", "cuda:1"]
    assert set(devices(3, device="cpu")) == set(devices(0, device="auto")) == {"cpu"}
    with pytest.raises(InputError, match="only cuda:0"):
        devices(1, device="cuda:1")
    (folder / "memory.max").write_text(str(5 * 2**30))
    with patch("joblib.cpu_count", return_value=64):
        monkeypatch.setattr("multiact.worker.devices._CGROUP_MEMORY", folder / "memory.max")
        assert devices(0, device="auto") == ["cpu"] * 3
    if hasattr(os, "sched_getaffinity"):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
        assert devices(0, device="auto") == ["cpu"]


def test_cuda_without_a_gpu_is_an_error(multiact, folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    finished = multiact("device=cuda")
    assert (finished.status, "sees no GPU" in finished.err) == (2, True)
    assert not list(folder.iterdir())


@pytest.mark.gpu
def test_on_a_gpu_the_same_command_gives_the_same_numbers(multiact):
    sweep = ("architecture=lenet_tiny", "scheme=abs,everytime_triple,prelu", "seed=0,1", "name=t")
    assert [multiact(*sweep, f"output_dir={name}").status for name in "ab"] == [0, 0]
    assert timeless("a/t/runs.csv").equals(timeless("b/t/runs.csv"))
    assert timeless("a/t/runs.csv").device.str.startswith("cuda").all()


def test_the_wheel_runs_the_demo_outside_the_checkout(folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(folder.glob("dist/*.whl")), "site", "zip")
    (folder / "mine/training").mkdir(parents=True)
    (folder / "mine/training/gentle.yaml").write_text("lr: 0.0005")
    installed = os.environ | {"PYTHONPATH": str(folder / "site")}
    where = [sys.executable, "-c", "from multiact.spec.shipped import CONF; print(CONF)"]
    assert subprocess.check_output(where, env=installed, text=True).startswith(str(folder))
    process = start("--config-dir", "mine", "-m", "sweep=demo", "training=gentle", env=installed)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, "everytime_triple" in out) == (0, True), err
    assert len(list(folder.glob("outputs/demo-*/report.html"))) == 1
