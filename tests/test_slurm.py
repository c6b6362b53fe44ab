"""Against a real cluster: `make slurm-check`."""

import os
import signal
import subprocess

import pytest
from conftest import start, timeless, wait_for

pytestmark = pytest.mark.slurm
SLURM = ("hydra/launcher=slurm", "hydra.launcher.gpu=false", "hydra.launcher.tasks=2")
SWEEP = ("dataset=cross", "scheme=relu,abs", "seed=0,1", "name=t", "checkpoint_seconds=0.2")


def queue():
    return subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"], text=True).split()


def checkpoints(folder):
    return list(folder.glob("outputs/checkpoints/[0-9]*/*.pack.0"))


@pytest.mark.parametrize("how", ["time_limit", "preemption"])
def test_an_array_survives_a_requeue_and_gives_the_local_numbers(folder, how):
    sweep = (*SWEEP, "training.epochs=1000")
    process = start(*sweep, *SLURM)
    wait_for(lambda: len(checkpoints(folder)) == 4)
    first, _ = sorted(queue())
    if how == "time_limit":  # the signal that Slurm sends shortly before it
        subprocess.run(["scancel", "--signal=USR2", first], check=True)
    else:
        subprocess.run(["scontrol", "requeue", first], check=True)
    _, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    log = next(folder.glob(f"outputs/slurm/{first}_*log.out")).read_text()
    assert log.count("Starting with JobEnvironment") == 2
    assert start(*sweep, "output_dir=local").wait() == 0
    assert timeless("outputs/t/runs.csv").equals(timeless("local/t/runs.csv"))


def test_one_task_trains_all_twins_under_slurms_own_notation(folder):
    schemes = ("scheme=relu,alternate_double", "scheme.palette=[relu,gelu]", "name=t")
    settings = ("hydra.launcher.tasks=1", "hydra.launcher.time=2:00:00", "hydra.launcher.setup=pwd")
    assert start("dataset=cross", *schemes, *SLURM[:2], *settings).wait(120) == 0
    assert timeless("outputs/t/runs.csv").status.tolist() == ["done", "done"]


def test_ctrl_c_cancels_the_array(folder):
    process = start(*SWEEP, *SLURM, "training.epochs=1000000")
    wait_for(lambda: checkpoints(folder))
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    wait_for(lambda: not queue(), 30)


def test_a_job_that_slurm_refuses_is_a_clear_error(folder):
    process = start(*SWEEP, *SLURM, "hydra.launcher.partition=absent")
    _, err = process.communicate(timeout=60)
    assert process.returncode == 2
    assert "invalid partition" in err.lower()


def test_a_search_comes_to_the_same_result_as_on_this_machine(folder):
    search = ("sweep=search", "dataset=cross", "training.lr=0.01,0.1", "search.candidates=10")
    search += ("scheme=relu", "seed=auto", "max_seeds=7", "name=t")
    process = start(*search, *SLURM)
    _, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    assert start(*search, "output_dir=local").wait() == 0
    assert (folder / "outputs/t/candidates.csv").read_text() == (
        folder / "local/t/candidates.csv"
    ).read_text()
    assert timeless("outputs/t/runs.csv").equals(timeless("local/t/runs.csv"))
