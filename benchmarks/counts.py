"""Launches and memory traffic of one GPU step of sweep=paper, from a trace. It needs no GPU.

The real step runs, but its Triton kernels are only noted. Traffic counts each operand once, and
twice if it is changed in place.
"""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import KernelInterface

from benchmarks.made_up import as_overrides, write_like
from multiact.config.reading import read_request
from multiact.data.resident import data_for
from multiact.engines.pack import PackEngine
from multiact.kernels.gpu import products
from multiact.spec.methods import FUSED
from multiact.training.engine import Epoch

MEMBERS = {"cifar10": 72, "mnist": 110}


class Counter(TorchDispatchMode):
    def __init__(self):
        self.launches = self.bytes = 0

    def note(self, *operands):
        tensors = [leaf for leaf in tree_leaves(operands) if isinstance(leaf, torch.Tensor)]
        self.launches += 1
        self.bytes += sum(tensor.nbytes for tensor in tensors)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name == "index_select":  # which reads only the rows that it picks
            self.note(result, result)
        elif not func.is_view and "empty" not in name and "view" not in name:
            self.note(args[1:] if name == "copy_" else args, result)
        return result

    def kernel(self, function, grid):
        def launch(*arguments, **_):
            is_update = function.fn.__name__ == "_update"
            self.note(arguments, (arguments[1], arguments[3]) if is_update else ())

        return launch


def counted(runs):
    data = data_for(runs[0].experiment, Path(), "cpu")
    engine, counter = PackEngine(runs, data, FUSED._replace(captured=False)), Counter()
    step = engine.learn
    engine.learn = lambda *arguments: step(*map(torch.clone, arguments))  # as a replay copies them
    engine.begin(Epoch(0, np.full((len(runs), 2), 1e-3), np.zeros(len(runs), int)))
    with (
        patch.object(KernelInterface, "__getitem__", lambda *given: counter.kernel(*given)),
        patch.object(products, "_has_fast_tf32", return_value=True),  # as on an H100
        counter,
    ):
        engine.train_step(0)
    return counter


def main():
    for name, members in MEMBERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            settings = write_like(name, Path(scratch), samples=400)
            runs = read_request(["sweep=paper", *as_overrides(settings)]).expansion.runs
            counter = counted(sorted(runs, key=lambda run: run.seed)[:members])
        print(
            f"{settings['architecture']}, {members} members: {counter.launches} launches, "
            f"{counter.bytes / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    main()
