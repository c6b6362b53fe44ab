"""Running multiact and its peers as whole processes."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import psutil

PEERS = Path(__file__).parent / "peers"
CORES = joblib.cpu_count()
# The peers get the allocator settings of multiact's workers.
ENVIRONMENT = os.environ | {f"MALLOC_{each}_THRESHOLD_": str(2**30) for each in ("MMAP", "TRIM")}


@dataclass
class Timed:
    seconds: float
    peak_bytes: int  # of the largest process
    output: str


def timed(*arguments, program="multiact", environment=None):
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=log, env=environment)
        while True:
            try:
                status = process.wait(0.25)
                break
            except psutil.TimeoutExpired:
                with suppress(psutil.NoSuchProcess):
                    family = process, *process.children()
                    peak = max([peak, *(each.memory_info().rss for each in family)])
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(output)
    return Timed(seconds, peak, output)


@dataclass
class PeerRun:
    overhead: float  # seconds of starting, loading and compiling
    train: float  # seconds of one process, per sample and model
    evaluate: float
    processes: int
    accuracies: dict[str, float]


def run_peer(name, task, scratch, alone=False):
    """A process for each core or GPU; `alone`, one process with all the cores."""
    processes = 1 if alone or task["device"] != "cpu" else min(CORES, len(task["jobs"]))
    script, *flags = name.split()
    shares = [task["jobs"][n::processes] for n in range(processes)]
    if script == "hydra_app":  # its launcher shares out the jobs
        shares, count = [task["jobs"]], len(task["jobs"])
        flags = ["-m", f"+job=range({count})", f"hydra.sweep.dir={scratch}/hydra"]
        flags += ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={processes}"]
    start, running = time.perf_counter(), []
    for index, jobs in enumerate(shares):
        path = scratch / f"task{index}"
        path.write_bytes(pickle.dumps(task | {"jobs": jobs, "threads": CORES // processes}))
        given = [*flags, f"+task={path}"] if script == "hydra_app" else [path, *flags]
        pinned = len(shares) > 1 and hasattr(os, "sched_setaffinity")  # JAX has no other switch
        core = {sorted(os.sched_getaffinity(0))[index]} if pinned else None
        running.append(
            subprocess.Popen(
                [sys.executable, PEERS / f"{script}.py", *given],
                env=ENVIRONMENT | {"PYTHONPATH": str(PEERS)},
                stdout=subprocess.PIPE,
                text=True,
                preexec_fn=partial(os.sched_setaffinity, 0, core) if pinned else None,
            )
        )
    lines = [line for process in running for line in process.communicate()[0].splitlines()]
    wall = time.perf_counter() - start
    if any(process.returncode for process in running):
        sys.exit(f"the peer {name} failed")
    reports = [json.loads(line[6:]) for line in lines if line.startswith("REPORT")]
    train, evaluate = (sum(r["seconds"][phase] for r in reports) for phase in ("train", "evaluate"))
    busiest = (
        max(sum(r["seconds"].values()) for r in reports)
        if len(shares) > 1
        else (train + evaluate) / processes
    )
    models = len(task["jobs"])
    return PeerRun(
        wall - busiest,
        train / models / task["train_samples"],
        evaluate / models / task["test_samples"],
        processes,
        {name: value for report in reports for name, value in report["accuracies"].items()},
    )
