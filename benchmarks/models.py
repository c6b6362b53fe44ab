"""Training steps of whole models beside the peers: `python -m benchmarks.models [model ...]`.

Each contender has a process on each core. multiact takes the method that `engine=auto` plans.
"""

import os
import subprocess
import sys
from functools import partial
from statistics import fmean

import numpy as np
import psutil
import torch

from benchmarks.contenders import PEERS
from multiact.config.reading import read_request
from multiact.data.resident import data_for
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.runner.process import worker_environment
from multiact.training.engine import Epoch
from multiact.worker.planning import plan

GREY, COLOUR = ("fashion_mnist", [128, 1, 28, 28]), ("cifar10", [128, 3, 32, 32])
# For each of peers/modules.py: its data, and any architecture of ours that is the same network.
MODELS = {
    "batch_norm_net": (*GREY, None),
    "resnet20": (*COLOUR, "architecture=resnet20"),
    "Transformer": ("cifar10", [12, 3, 32, 32], "architecture=transformer"),
    "vgg": (*COLOUR, None),
    "depthwise_net": (*COLOUR, None),
    "wide_mlp": (*GREY, None),
    "Recurrent": (*GREY, None),
}
IN_JAX = ("batch_norm_net", "resnet20", "Transformer")


def on_every_core(*arguments):
    """The mean of the microseconds that the processes print, and what else the first says."""
    environment = worker_environment() | {"PYTHONPATH": f"{PEERS}{os.pathsep}."}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            preexec_fn=partial(os.sched_setaffinity, 0, {core}),
            **pipes,
        )
        for core in os.sched_getaffinity(0)
    ]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    answers = [process.communicate()[0].strip().partition(" ") for process in processes]
    return fmean(float(answer[0]) for answer in answers), answers[0][2]


def time_ours(overrides):
    from harness import microseconds_per_sample

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    expansion = read_request(overrides).expansion
    (run,), options = expansion.runs, expansion.options
    (pack,) = plan([run], {run.id}, options, ["cpu"]).packs
    data = data_for(run.experiment, options.data_dir, "cpu")
    engine = (PackEngine if pack.method.engine == "pack" else SingleEngine)([run], data)
    engine.begin(Epoch(0, np.full((1, 300), 1e-3), np.zeros(1, int)))
    batch = run.experiment.training.batch_size
    time = microseconds_per_sample(lambda number: engine.train_step(number % 300), batch)
    print(time, f"{pack.method.engine}, {psutil.Process().memory_info().rss / 1e9:.1f} GB")


def measure(name):
    dataset, shape, shipped = MODELS[name]
    peers = {"PyTorch": ["torch_steps.py"], "torch.compile": ["torch_steps.py", "compile"]}
    peers |= {"JAX": ["jax_steps.py"]} if name in IN_JAX else {}
    times = {
        label: on_every_core(PEERS / script, name, shape, *flags)[0]
        for label, (script, *flags) in peers.items()
    }
    print(f"{name}:", ", ".join(f"{label} {time:,.0f} µs" for label, time in times.items()))

    scheme = "scheme=gelu" if name == "Transformer" else "scheme=relu"
    common = f"dataset={dataset}", f"training.batch_size={shape[0]}", scheme
    module = "architecture=custom", f"architecture._target_=modules.{name}"
    ours = {"the module": module, "the module, engine=single": (*module, "engine=single")}
    for label, overrides in (ours | ({shipped: [shipped]} if shipped else {})).items():
        time, how = on_every_core("-m", "benchmarks.models", "--ours", *common, *overrides)
        print(f"    {label}: {time:,.0f} µs, {min(times.values()) / time:.2f}× ({how})", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        time_ours(sys.argv[2:])
    else:
        for model in sys.argv[1:] or MODELS:
            measure(model)
