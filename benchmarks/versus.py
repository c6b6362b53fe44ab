"""multiact beside its peers: `python -m benchmarks.versus [workload ...]`.

multiact runs each workload in full. The peers, being slower, run a slice, from whose rates per
sample the full time is worked out; their start-up and compilation count once.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.contenders import CORES, run_peer, timed
from benchmarks.slices import sliced
from multiact.data.official import CLASS_NAMES, read

PEERS = {
    "(a) Hydra, DataLoader": "hydra_app",
    "(b) tuned PyTorch": "torch_loop",
    "(c) torch vmap": "torch_vmap",
    "(d) JAX": "jax_loop",
    "(d) JAX vmap": "jax_loop vmap",
}
DATA_DIR = Path(os.environ.get("MULTIACT_DATA", "~/.cache/multiact")).expanduser()
MOST_DISAGREEMENT = 1.5  # points, for any one model


@dataclass
class Workload:
    source: str
    overrides: tuple[str, ...]
    slice_samples: int
    trained: int  # samples that one full run trains on
    evaluated: int
    flops: float  # per training sample; evaluating one takes `forward_flops`
    forward_flops: float


def lenet(name, multiplications):
    """Three epochs of the ladder. The first layer has no input gradient."""
    overrides = (f"architecture={name}", "scheme=tanh,abs", "training=ladder")
    overrides += ("training.epochs=3", "training.rungs=1")
    flops = 6 * multiplications - 2 * 153_600
    return Workload("mnist", overrides, 3200, 144_000, 106_000, flops, 2 * multiplications)


def mlp(source):
    overrides = (*PAPER, "architecture=mlp", "training=paper_mlp")
    return Workload(source, overrides, 12_000, 300_000, 70_000, 3.20e6, 1.59e6)


PAPER = ("sweep=paper",)
WORKLOADS = {
    "cnn": Workload(
        "cifar10",
        (*PAPER, "architecture=cnn", "training=paper_cnn"),
        3200,
        250_000,
        60_000,
        2.34e6,
        1.02e6,
    ),
    "mlp": mlp("mnist"),
    "mlp_fashion": mlp("fashion_mnist"),  # whose images have less background to skip
    "lenet": lenet("lenet", 932_040),
    "lenet_small": lenet("lenet_small", 548_424),
    "lenet_tiny": lenet("lenet_tiny", 228_312),
    "lenet_conv120": lenet("lenet_conv120", 716_520),
}


@dataclass
class Time:
    overhead: float
    work: float

    def times(self, repeats=1):
        return self.overhead + repeats * self.work


def product_rate():
    """GFLOP/s of one core in oneDNN's float32 product, the best that PyTorch reaches."""
    torch.set_num_threads(1)
    left, right = (torch.randn(1024, 1024).to_mkldnn() for _ in range(2))
    times = []
    for _ in range(20):
        start = time.perf_counter()
        torch.nn.functional.linear(left, right)
        times.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(times) / 1e9


def measure(name, peers, arguments, scratch):
    workload, device = WORKLOADS[name], "cpu"
    splits = read(workload.source, arguments.data_dir)
    task, ours = sliced(splits, workload.overrides, workload.slice_samples, device, scratch)
    task |= {"torchvision": CLASS_NAMES[workload.source], "data_dir": str(arguments.data_dir)}
    place = (f"output_dir={scratch}/full", f"device={device}", f"data_dir={arguments.data_dir}")
    full = timed(*workload.overrides, f"dataset={workload.source}", "seed=0", *place)
    results = [json.loads(path.read_text()) for path in scratch.glob("full/runs/*/result.json")]
    seconds = {result["network"]: result["seconds"] for result in results}
    work = sum(seconds.values()) / CORES
    times = {"multiact": Time(full.seconds - work, work)}
    flops = workload.trained * workload.flops + workload.evaluated * workload.forward_flops
    print(
        f"\n{name}: {len(results)} runs ({len(seconds)} distinct), "
        f"{flops * len(seconds) / sum(seconds.values()) / 1e9:.0f} GFLOP/s and "
        f"{full.peak_bytes / 1e9:.2f} GB in the largest process"
    )
    for label in peers:
        peer = run_peer(PEERS[label], task, scratch)
        per_run = workload.trained * peer.train + workload.evaluated * peer.evaluate
        times[label] = Time(peer.overhead, len(results) * per_run / peer.processes)
        # Abs on raw pixels is chaotic at first: rounding alone moves a slice by ten points.
        gap = max(abs(peer.accuracies[name] - ours[name]) for name in ours if name != "abs")
        print(f"  {label:22} {peer.train * 1e6:6.1f} µs a sample; accuracies within {gap:.2f}")
        if gap > MOST_DISAGREEMENT:
            sys.exit(f"{label} did not do the same work: {peer.accuracies} against {ours}")
    show(f"{name}, whole", {label: each.times() for label, each in times.items()})
    if workload.overrides[0] == "sweep=paper":
        show(f"{name}, 10 seeds", {label: each.times(10) for label, each in times.items()})
    counts = {label: len(seconds if label == "multiact" else results) for label in times}
    show(f"{name}, work per distinct run", {k: each.work / counts[k] for k, each in times.items()})
    if name in ("cnn", "mlp", "lenet"):
        scheme = "abs" if name == "lenet" else "vanilla"
        alone = timed(
            *workload.overrides,
            f"dataset={workload.source}",
            "seed=0",
            f"scheme={scheme}",
            *place,
            "rerun=true",
        )
        one = task | {"jobs": [job for job in task["jobs"] if job["name"] == scheme]}
        peer = run_peer("torch_loop", one, scratch, alone=True)
        theirs = peer.overhead + workload.trained * peer.train + workload.evaluated * peer.evaluate
        if tuned := times.get("(b) tuned PyTorch"):  # it may do better on one thread
            theirs = min(theirs, tuned.overhead + tuned.work * CORES / len(results))
        show(f"{name}, one run alone", {"multiact": alone.seconds, "(b) tuned PyTorch": theirs})
    return times


def show(title, seconds):
    ours = seconds["multiact"]
    others = [
        f"{label} {s:.1f} s ({s / ours:.2f}×)"
        for label, s in seconds.items()
        if label != "multiact"
    ]
    print(f"  {title}: multiact {ours:.1f} s", *others, sep="\n    ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peers", default="abcd")
    parser.add_argument("--data-dir", type=Path, default=DATA_DIR)
    arguments = parser.parse_args()
    peers = [label for label in PEERS if label[1] in arguments.peers]
    if "d" in arguments.peers and not find_spec("jax"):
        sys.exit("peer (d) needs JAX: install the `bench` extra, or pass --peers abc")
    print(f"{CORES} cores, each with a matrix-product rate of {product_rate():.0f} GFLOP/s")
    times = {}
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            times[name] = measure(name, peers, arguments, Path(scratch))
    print()
    labels = ["multiact", *peers]
    if {"cnn", "mlp", "mlp_fashion"} <= times.keys():
        # Both grids of `mlp` share one start-up and one compilation.
        paper = {
            k: times["cnn"][k].times(10)
            + times["mlp"][k].times(10)
            + 10 * times["mlp_fashion"][k].work
            for k in labels
        }
        show("sweep=paper, from 10 times the work of one seed", paper)
    if lenets := [times[name] for name in times if name.startswith("lenet")]:
        show(
            "the LeNets with tanh and Abs, per epoch",
            {k: sum(t[k].work for t in lenets) / 3 for k in labels},
        )


if __name__ == "__main__":
    main()
