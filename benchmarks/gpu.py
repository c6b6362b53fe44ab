"""`make gpu-check`: tests and timings on this machine's GPU, written to one file.

`python -m benchmarks.gpu [part ...]` runs only some parts. The data is made up, in the shapes and
numbers of the real sets.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import torch

from benchmarks import made_up
from benchmarks.contenders import CORES, run_peer, timed
from benchmarks.slices import sliced
from benchmarks.versus import MOST_DISAGREEMENT, WORKLOADS
from multiact.runs.store import Store

PARTS = ("tests", "counts", "paper", "formula", "search", "peers")
PEERS = {"torch.func.vmap, compiled": "torch_vmap compile", "JAX vmap": "jax_loop vmap"}
ACTIVATIONS = {
    "relu": ("scheme=relu",),
    "x * tanh(exp(x))": ("scheme=x*tanh(exp(x))",),
    "x * sigmoid(b * x), b learnt": (
        "scheme=x*sigmoid(b*x)",
        "scheme.args.b=1",
        "scheme.learn=[b]",
    ),
}


class Check:
    def __init__(self, scratch, file):
        self.scratch, self.file, self.sweeps = scratch, file, 0
        self.has_failed, self.paper_seconds = False, None

    def say(self, text):
        print(text, flush=True)
        print(text, file=self.file, flush=True)

    @cached_property
    def data(self):
        return {name: made_up.write_like(name, self.scratch) for name in made_up.SIZES}

    def machine(self):
        versions = (
            f"{n} {metadata.version(n)}"
            for n in ("multiact", "torch", "triton", "jax")
            if find_spec(n)
        )
        gpu = torch.cuda.get_device_properties(0)
        self.say(f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}")
        self.say(f"{CORES} cores, Python {platform.python_version()}, {', '.join(versions)}")

    def tests(self):
        self._module("pytest", "-m", "gpu", "-q", "--tb=short", "-n", str(min(CORES, 6)))

    def counts(self):
        if find_spec("triton"):
            self._module("benchmarks.counts")

    def paper(self):
        arguments = made_up.write_paper(list(self.data.values()), self.scratch)
        empty_cache = os.environ | {"TRITON_CACHE_DIR": str(self.scratch / "kernels")}
        self.paper_seconds = [self._sweep(*arguments, environment=empty_cache) for _ in range(3)]
        for title, (whole, work) in zip(
            ("first", "second", "third"), self.paper_seconds, strict=True
        ):
            self.say(f"sweep=paper, {title} time: {whole:.1f} s, of which {work:.1f} s on the GPU")

    def formula(self):
        for name in ("cifar10", "mnist"):
            settings = made_up.as_overrides(self.data[name])
            for label, scheme in ACTIVATIONS.items():
                _, work = self._sweep(*settings, *scheme, "seed=range(100)", "training.epochs=2")
                self.say(f"{settings[-2]}, 100 seeds, 2 epochs, {label}: {work:.2f} s on the GPU")

    def search(self):
        whole, _ = self._sweep("sweep=search", "dataset=mnist1d", "search.candidates=200")
        self.say(f"A search of 200 candidates on mnist1d, with its confirmation: {whole:.0f} s")

    def peers(self):
        peers = {
            label: name for label, name in PEERS.items() if "jax" not in name or find_spec("jax")
        }
        work, overhead = Counter(), Counter()
        for name, data_sets in (("cnn", 1), ("mlp", 2)):
            workload, folder = WORKLOADS[name], self.scratch / name
            folder.mkdir()
            splits = made_up.splits_like(workload.source, workload.slice_samples)
            task, ours = sliced(
                splits, workload.overrides, workload.slice_samples, "cuda", folder, 10
            )
            for label, script in peers.items():
                peer = run_peer(script, task, folder)
                per_run = workload.trained * peer.train + workload.evaluated * peer.evaluate
                work[label] += data_sets * len(ours) * per_run
                overhead[label] += peer.overhead
                gap = fmean(abs(peer.accuracies[job] - ours[job]) for job in ours)
                self.has_failed |= gap > MOST_DISAGREEMENT
                self.say(
                    f"{name}, {label}: {len(ours) * per_run:.1f} s a grid, {peer.overhead:.0f} s "
                    f"to start and compile; accuracies differ from ours by {gap:.2f}"
                )
        for label in peers:
            self.say(
                f"sweep=paper, {label}: {work[label]:.1f} s + {overhead[label]:.0f} s to start"
            )

    def _module(self, *arguments):
        done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
        self.has_failed |= bool(done.returncode)
        self.say((done.stdout + (done.stderr if done.returncode else "")).strip())

    def _sweep(self, *arguments, environment=None):
        """The seconds of the whole command, and of its training and evaluation."""
        self.sweeps += 1
        store = Store(self.scratch / f"outputs{self.sweeps}")
        place = "device=cuda", "workers=1", f"output_dir={store.root.parent}"
        run = timed(*arguments, *place, environment=environment)
        results = [store.get(each).result for each in store.ids()]
        if "Stepping down" in run.output:
            self.say(run.output)
        return run.seconds, sum({result.network: result.seconds for result in results}.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu-check.txt"))
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, arguments.out.open("w") as file:
        check = Check(Path(scratch), file)
        check.machine()
        for part in arguments.parts or PARTS:
            check.say(f"\n== {part}, at {time.perf_counter() - start:.0f} s")
            try:
                getattr(check, part)()
            except SystemExit as failure:  # of a command that was timed, with its output
                check.has_failed = True
                check.say(str(failure))
        verdict = "Something FAILED" if check.has_failed else "All passed"
        check.say(f"\n{verdict}, in {time.perf_counter() - start:.0f} s")
    print(f"This is also in {arguments.out}, which you can send us.")
    sys.exit(check.has_failed)


if __name__ == "__main__":
    main()
