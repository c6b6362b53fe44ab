"""The search: its speed beside PyTorch, its gain over chance, its errors, and how it scales.

python -m benchmarks.search [speed] [breeding] [noise] [scale]
"""

import json
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import multiact
from benchmarks.contenders import CORES, timed
from multiact.config.reading import read_request
from multiact.data.resident import data_for
from multiact.search import terms

MNIST1D = ("sweep=search", "dataset=mnist1d")
GENERATION, BRIEF_EPOCHS = 100, 10  # of a search of 2,000 on MNIST-1D
SEARCHES_ON_NOISE = 60


def speed(folder: Path) -> None:
    """Our side of the brief trials includes proposing, checking and compiling the formulas."""
    whole = timed("-m", *MNIST1D, "search.candidates=2000", "name=s", f"output_dir={folder}")
    print(f"2,000 candidates and their confirmation: {whole.seconds:.0f} s")
    rounds = [json.loads(path.read_bytes()) for path in folder.glob("searches/*/*.json")]
    generations = [each["seconds"] for each in rounds if len(each["scores"]) == GENERATION]
    ours = 60 * GENERATION / np.mean(generations)

    sample = pd.read_csv(folder / "s/candidates.csv")[::20]
    with get_context("spawn").Pool(CORES) as pool:
        seconds, scores = np.transpose(pool.map(trial_in_pytorch, sample.formula.str.lstrip("'")))
    theirs = 60 * CORES / np.median(seconds)
    print(f"Brief trials a minute: {ours:,.0f}, PyTorch {theirs:,.0f}: {ours / theirs:.1f}×")
    print(f"Median accuracy: {sample.screening.median():.1f}, PyTorch {np.median(scores):.1f}")


def trial_in_pytorch(formula: str) -> tuple[float, float]:
    """Its seconds and validation accuracy, with resident data and fused Adam on one thread."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    run = read_request(["dataset=mnist1d", "training.validation=0.2"]).expansion.runs[0]
    data, recipe = data_for(run.experiment, None, "cpu"), run.experiment.training
    x, y, held_out = data.scaled(data.train.inputs), data.train.targets, data.validation
    activation = eval(f"lambda x: {terms.as_pytorch(terms.term_of(formula))}")

    start = time.perf_counter()
    layers = nn.ModuleList([nn.Linear(40, 100), nn.Linear(100, 100), nn.Linear(100, 10)])
    first, second, last = layers
    optimizer = torch.optim.Adam(layers.parameters(), recipe.lr, fused=True)
    orders = [torch.randperm(len(x)) for _ in range(BRIEF_EPOCHS)]
    batches = [rows for order in orders for rows in order.split(recipe.batch_size)]
    rates = recipe.lr * (1 + np.cos(np.linspace(0, np.pi, len(batches), endpoint=False))) / 2

    def outputs(inputs):
        return last(activation(second(activation(first(inputs)))))

    for rows, rate in zip(batches, rates.tolist(), strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        nn.functional.cross_entropy(outputs(x[rows]), y[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        is_right = outputs(data.scaled(held_out.inputs)).argmax(1) == held_out.targets
    return time.perf_counter() - start, 100 * is_right.float().mean().item()


def breeding(folder: Path) -> None:
    """The test accuracy of the one finalist, at the default budget."""
    for strategy in ("evolution", "random"):
        scores = []
        for seed in range(5):
            search = f"search.strategy={strategy}", f"search.seed={seed}", "search.finalists=1"
            results = multiact.sweep(*MNIST1D, *search, "scheme=relu", f"output_dir={folder}")
            scores.append(results.table.mnist1d[0])
        print(f"{strategy:10} {np.mean(scores):.2f}, from {np.round(scores, 2).tolist()}")


def noise(folder: Path) -> None:
    """Each has its own data. With only two rivals, a lucky finalist has the least to beat."""
    winners = 0
    for seed in range(SEARCHES_ON_NOISE):
        random, path = np.random.default_rng(seed), folder / f"{seed}.npz"
        np.savez(path, x=random.normal(size=(400, 8)), y=random.integers(2, size=400))
        small = "architecture.width=16", "training.lr=0.03", "search.candidates=20"
        data = "dataset=npz", f"dataset.path={path}", f"output_dir={folder}"
        search = "sweep=search", "scheme=relu", f"search.seed={seed}", "workers=1"
        results = multiact.sweep(*search, *small, *data)
        winners += "nothing better" not in results.answer
    print(f"{winners} of {SEARCHES_ON_NOISE} searches on labels of pure noise confirm a winner")


def scale(folder: Path) -> None:
    """Trials on few samples leave most of the time to the bookkeeping, which is what could grow."""
    for count in (2000, 20_000):
        search = *MNIST1D, "dataset.limit=200", f"search.candidates={count}"
        run = timed("-m", *search, f"output_dir={folder}/{count}")
        print(f"{count:6,} candidates: {run.seconds:.0f} s, {run.peak_bytes / 1e6:,.0f} MB")


if __name__ == "__main__":
    for part in speed, breeding, noise, scale:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
