import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from hypothesis import settings

from multiact import cli
from multiact.config import sweeper

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

DATA = Path(os.environ.get("MULTIACT_DATA", "~/.cache/multiact")).expanduser()
TINY = ("architecture.width=8", "training.epochs=2")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def multiact(folder, capsys):
    """The command, started in this process to save time. Its workers are real."""

    def run(*arguments, main=cli.main):
        capsys.readouterr()
        with patch.object(sys, "argv", ["multiact", *map(str, arguments)]), patch("signal.signal"):
            try:
                main()
                status = 0
            except SystemExit as exit:
                status = exit.code
        return Finished(status, *capsys.readouterr())

    return run


def start(*arguments, **how):
    """The command as a process, in a group of its own, as a shell starts it."""
    command = [sys.executable, "-m", "multiact", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes, **how)


def expansion_of(*arguments):
    """The runs and options that a command stands for."""
    from multiact.config.application import run

    argv = ["multiact", *map(str, arguments), "dry_run=true"]
    with patch.object(sys, "argv", argv), patch.object(sweeper, "_list") as listed:
        run()
    return listed.call_args.args[0]


def runs_of(*arguments):
    return expansion_of(*arguments).runs


def options_for(folder, **changes):
    defaults = {"output_dir": folder, "dry_run": False, "device": "cpu", "workers": 1}
    return expansion_of().options.model_copy(update=defaults | changes)


def train_here(runs, options):
    """Plan and train in this process. Returns the stored runs."""
    from multiact.launch.trainer import Trainer

    from multiact.runs.store import Store
    from multiact.worker.planning import plan

    planned = plan(runs, {run.id for run in runs}, options, [options.device])
    for pack in planned.packs:
        Trainer(options, options.device).train(pack)
    return [Store(options.output_dir).get(run) for run in runs]


def timeless(path):
    return pd.read_csv(path).drop(columns="seconds")


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
