"""Compiles a pack's kernels for the GPU that is named, such as 90, and prints their names.

No GPU is needed, but a process of its own is: Triton cannot both interpret and compile.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from torch import nn
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from multiact import MultiActivation
from multiact.engines.blueprint import traced
from multiact.engines.network import Network
from multiact.engines.triton_backend import TritonBackend
from multiact.kernels.gpu import products
from multiact.training.optimizers import ADAM

EVERY_OPERATION = (
    "where(x > a, exp(x) + expm1(x) - log(x) * log1p(x), sin(x) / atan(x)) + tanh(x) ** x"
    " + sigmoid(erf(sqrt(abs(floor(x)))))"
)


def compiled_not_launched(function, grid):
    def compile_only(*arguments, **constants):
        assert function.warmup(*arguments, grid=grid, **constants).asm["cubin"]
        print(function.fn.__name__)

    return compile_only


def main():
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    JITFunction.__getitem__ = compiled_not_launched
    products._has_fast_tf32 = lambda _: True

    palette = {"palette": ["relu", EVERY_OPERATION], "args": {"a": 1}, "learn": ["a"]}
    model = nn.Sequential(
        *(nn.Conv2d(1, 2, 1), nn.Conv2d(2, 2, 2, padding=1)),
        MultiActivation("everytime_double", 2, dim=1, **palette),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 4), nn.Linear(4, 4)),
    )
    network = Network(traced(model, (1, 3, 3)), [model], torch.zeros(()))
    network.stages[-1].rounds = True
    backend = TritonBackend(network)
    backend.backward(backend.forward(torch.zeros(1, 4, 1, 3, 3), torch.zeros(1, dtype=int)))
    backend.update(ADAM, torch.zeros(1, 2, 8), torch.zeros(2, *network.weights.shape))


if __name__ == "__main__":
    main()
