"""Shapes and settings that nothing was tuned for, as the time of a training step."""

import logging
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from torch.nn import functional
from torchvision.models import resnet18

from multiact import convert
from multiact.config.reading import read_request
from multiact.data.resident import data_for
from multiact.engines.pack import PackEngine
from multiact.engines.single import SingleEngine
from multiact.models.building import build_model
from multiact.runner.process import worker_environment
from multiact.training.engine import Epoch
from multiact.worker.planning import plan


def convolutions(channels, kernel, between=""):
    convolution = f"{{conv:{{channels:{channels},kernel:{kernel},padding:same}}}}"
    block = f"{convolution},{between}site,{{max_pool:2}}"
    return f"dataset=cifar10 architecture.layers=[{block},{block},flatten,{{dense:classes}}]"


MNIST = "dataset=mnist scheme=once_triple"
CASES = {
    "mlp": MNIST,
    "mlp, bfloat16": f"{MNIST} precision=bfloat16",
    "mlp, batch 200, SGD": f"{MNIST} training=paper_mlp",
    "mlp, 3 × 2048 wide": f"{MNIST} architecture.width=2048 architecture.depth=3",
    "mlp, 16 × 50 wide": f"{MNIST} architecture.width=50 architecture.depth=16",
    "mlp, batch 1": f"{MNIST} training.batch_size=1",
    "mlp, batch 2048": f"{MNIST} training.batch_size=2048",
    "mlp, GELU, Mish, sine": f"{MNIST} scheme.palette=[gelu,mish,sine]",
    "cnn, batch 4": "dataset=cifar10 training.batch_size=4",
    "cnn, batch 512, cropped": "dataset=cifar10 training.batch_size=512 training.crop=4",
    "cnn, GELU": "dataset=cifar10 scheme=gelu",
    "lenet, bfloat16": "dataset=mnist architecture=lenet precision=bfloat16",
    "2 × conv 16, 3×3, batch norm, dropout": convolutions(16, 3, "batch_norm,{dropout:0.1},"),
    "2 × conv 24, 3×3, bfloat16": convolutions(24, 3) + " precision=bfloat16",
    "2 × conv 12, 7×7": convolutions(12, 7),
    "2 × conv 128, 3×3": convolutions(128, 3) + " training.batch_size=64",
}


def seconds_of(*steps, budget=1.0):
    """The median time of each, taken in turns so that a noisy machine treats them alike."""
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 4 or (time.perf_counter() < deadline and len(times) < 24):
        marks = [time.perf_counter()]
        for step in steps:
            step(len(times))
            marks.append(time.perf_counter())
        times.append(np.diff(marks))
    return np.median(times[1:], axis=0)


def expanded(overrides):
    return read_request([*overrides.split(), "device=cpu"]).expansion


def stepper(engine, expansion):
    data = data_for(expansion.runs[0].experiment, expansion.options.data_dir, "cpu")
    built = engine(expansion.runs, data)
    built.begin(Epoch(0, np.full((1, 24), 1e-3), np.zeros(1, int)))
    return built


def on_threads(count, step):
    return lambda number: (torch.set_num_threads(count), step(number))


def auto_against_single(expansion, pack):
    if pack.method.engine == "single":
        return "auto is single"
    engines = partial(PackEngine, threads=pack.threads), SingleEngine
    packed, plain = (stepper(each, expansion).train_step for each in engines)
    ours, single = seconds_of(on_threads(1, packed), on_threads(pack.threads, plain))
    torch.set_num_threads(1)
    return f"{ours * 1e3:.2f} ms, single {single / ours:.2f}× that"


def plain_step(model, x, y):
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(_):
        batch = torch.randint(len(x), (min(128, len(x)),))
        optimizer.zero_grad()
        functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()

    return step


def main():
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    logging.disable()
    for name, overrides in CASES.items():
        expansion, found = expanded(overrides), {}
        for devices in (["cpu"], None):  # as one run of many, and alone on the machine
            (pack,) = plan(expansion.runs, {expansion.runs[0].id}, expansion.options, devices).packs
            if pack.threads not in found:
                found[pack.threads] = auto_against_single(expansion, pack)
        print(name, *(f"{n} threads: {text}" for n, text in found.items()), sep="; ", flush=True)

    for overrides in ("dataset=mnist architecture.width=300", convolutions(12, 3)):
        engine = stepper(SingleEngine, expanded(overrides))
        data = engine.data
        model = build_model(engine.run, data.shape, 10)
        model = torch.nn.Sequential(*(torch.nn.ReLU() if hasattr(m, "rule") else m for m in model))
        x = data.scaled(data.train.inputs[:10_000]).to(memory_format=torch.channels_last)
        step = plain_step(model.to(memory_format=torch.channels_last), x, data.train.targets)
        single, plain = seconds_of(engine.train_step, step)
        print(f"single on {data.shape}: {single / plain:.2f}× the time of a plain loop")

    model, x, y = resnet18(), torch.randn(16, 3, 64, 64), torch.zeros(16, dtype=int)
    schemes = ("relu", "deterministic_half", "everytime_triple")
    models = [model, *(convert(model, scheme, example_input=x) for scheme in schemes)]
    original, *converted = seconds_of(*(plain_step(each, x, y) for each in models), budget=15)
    for scheme, seconds in zip(schemes, converted, strict=True):
        print(f"ResNet-18 with {scheme}: {seconds / original:.2f}× the time of the original")


if __name__ == "__main__":
    os.environ.update(worker_environment())  # which only a new process reads
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(main).result()
