import gc
import importlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import interpreted_triton
import pandas as pd
import pytest
import torch
from hypothesis import settings

from multiact.commands import sweep as sweep_command
from multiact.config.reading import read_request
from multiact.data import resident, sources
from multiact.identity import fingerprints
from multiact.nn import graphing
from multiact.results import report
from multiact.runner import pool
from multiact.runner.runner import Runner
from multiact.spec.run import Run
from multiact.worker.serving import answer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
if find_spec("triton") and not torch.cuda.is_available():
    interpreted_triton.install()

DATA = Path(os.environ.get("MULTIACT_DATA", "~/.cache/multiact")).expanduser()
TINY = ("architecture.width=8", "training.epochs=2")
GRID = ("dataset=cross", "scheme=relu,abs", "training.epochs=3", "device=cpu")


def pytest_collection_finish():
    gc.freeze()  # or every collection walks through all that the tests have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@dataclass
class Finished:
    status: int
    out: str
    err: str


class WorkerInThisProcess:
    """Stands for a worker process, which takes seconds to start and cannot be patched."""

    is_alive = True

    def __init__(self):
        self.connection, self.messages = self, []

    def send(self, request):
        reply = answer(request, self.messages.append, threading.Event())
        self.messages.append(reply)

    def receive(self):
        if isinstance(self.messages[0], Exception):
            raise self.messages.pop(0)
        return self.messages.pop(0)

    def ask_to_stop(self):
        self.messages.append(None)

    def kill(self):
        pass


def workers_in_this_process():
    def with_messages(connections, timeout):
        return [worker for worker in connections if worker.messages]

    return patch.multiple(pool, Worker=WorkerInThisProcess, wait=with_messages)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    forget_users_files(tmp_path)


def forget_users_files(folder):
    """As a new process would, after an edit."""
    for name, module in list(sys.modules.items()):
        if str(folder) in repr([vars(module).get(key) for key in ("__file__", "__path__")]):
            del sys.modules[name]
    for cached in (fingerprints._of_users_data, fingerprints._hash_at_first_sight):
        cached.cache_clear()
    for key in [key for key in sources._loaded if key[0].path or key[0].target]:
        del sources._loaded[key]
        resident._prepared.cache_clear()
    graphing._graph_or_reason.cache_clear()
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def figures_only_where_marked(request, monkeypatch):
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr(report, "_KINDS", [])


@pytest.fixture
def multiact(folder, capsys):
    """A command, run in this process to save time. `start` gives a real one."""

    def run(*arguments, main=sweep_command.main):
        capsys.readouterr()
        argv = ["multiact", *map(str, arguments)]
        with patch.object(sys, "argv", argv), patch("signal.signal"), workers_in_this_process():
            try:
                main()
                status = 0
            except SystemExit as exit:
                status = exit.code
        logging.getLogger("multiact").handlers.clear()
        forget_users_files(folder)
        return Finished(status, *capsys.readouterr())

    return run


def hearing_ctrl_c():
    """Tests that run in the background would otherwise pass their deafness on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*arguments, **how):
    """The command as a process, in a group of its own, as a shell starts it."""
    command = [sys.executable, "-m", "multiact", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        command, start_new_session=True, preexec_fn=hearing_ctrl_c, **pipes | how
    )


def finish(*arguments, **how):
    process = start(*arguments, **how)
    out, err = process.communicate(timeout=200)
    return Finished(process.returncode, out, err)


def expansion_of(*arguments):
    """The runs and options that a command stands for."""
    return read_request(list(map(str, arguments))).expansion


def runs_of(*arguments):
    """With their true ids."""
    runs = expansion_of(*arguments).runs
    experiments = list({id(run.experiment): run.experiment for run in runs}.values())
    found = fingerprints.identified(experiments, DATA).experiments
    true = dict(zip(map(id, experiments), found, strict=True))
    return [Run(true[id(run.experiment)], run.seed) for run in runs]


def options_for(folder, **changes):
    defaults = {"output_dir": folder, "device": "cpu", "workers": 1}
    return _default_options().model_copy(update=defaults | changes)


@cache
def _default_options():
    return expansion_of().options


def train_here(runs, options):
    """Returns their records."""
    with workers_in_this_process(), Runner(options) as runner:
        return runner.run(runs)


def timeless(path):
    return pd.read_csv(path).drop(columns="seconds")


def written_at(output_dir):
    results = output_dir.glob("runs/[!.]*/result.json")
    return {path.parent.name: path.stat().st_mtime_ns for path in results}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
