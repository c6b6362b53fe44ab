"""Each Triton kernel against PyTorch: on the GPU if there is one, and else in the interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import kernel_oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from multiact import MultiActivation
from multiact.engines.autograd_backend import update_tensors
from multiact.training.optimizers import OPTIMIZERS

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
on_any_gpu = pytest.mark.gpu if DEVICE == "cuda" else lambda test: test
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of masked lanes
dtypes, samples = st.sampled_from([torch.float32, torch.float64]), st.integers(1, 9)


def agrees_with_pytorch(*case):
    from multiact.engines.triton_backend import TritonBackend

    kernel_oracle.agrees_with_pytorch(lambda network, _: TritonBackend(network), *case, DEVICE)


@on_any_gpu
@settings(max_examples=6)
@given(widths=st.tuples(*[st.integers(1, 50)] * 3), count=st.integers(1, 40), dtype=dtypes)
def test_dense(widths, count, dtype):
    a, b, c = widths
    agrees_with_pytorch(lambda: [nn.Linear(a, b), nn.Linear(b, c)], (a,), count, dtype)


@on_any_gpu
@settings(max_examples=6)
@given(
    channels=st.sampled_from([(2, 3), (3, 1), (1, 9)]),
    kernel=st.sampled_from([2, 3, 1]),
    stride=st.integers(1, 2),
    padding=st.integers(0, 1),
    spare=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    count=samples,
    dtype=dtypes,
)
def test_convolution(channels, kernel, stride, padding, spare, count, dtype):
    def layers():
        return [nn.Conv2d(1, channels[0], 1), nn.Conv2d(*channels, kernel, stride, padding)]

    agrees_with_pytorch(layers, (1, kernel + spare[0], kernel + spare[1]), count, dtype)


@on_any_gpu
@settings(max_examples=6)
@given(
    kind=st.sampled_from([nn.MaxPool2d, nn.AvgPool2d]),
    activation=st.sampled_from(["gcu", "tanh"]),
    size=st.sampled_from([2, 3]),
    spare=st.tuples(st.integers(0, 4), st.integers(0, 4)),
    count=samples,
    dtype=dtypes,
)
def test_pooling(kind, activation, size, spare, count, dtype):
    def layers():
        return [nn.Conv2d(1, 3, 1), MultiActivation(activation, 3, dim=1), kind(size)]

    agrees_with_pytorch(layers, (1, size + spare[0], size + spare[1]), count, dtype)


@on_any_gpu
@settings(max_examples=12)
@given(formula=kernel_oracle.TAME_FORMULA, units=st.integers(3, 40), count=samples)
def test_mixtures_with_random_formulas(formula, units, count):
    palette = [formula, "a * exp(-x * x) + log(2 + x * x) ** a", "prelu"]

    def layers():
        site = MultiActivation("once_triple", units, palette=palette, **kernel_oracle.LEARNT)
        return [nn.Linear(2, units), site]

    agrees_with_pytorch(layers, (2,), count, torch.float64)


@on_any_gpu
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: each.rule.__name__)
@pytest.mark.parametrize(("first_learnt", "length"), [(48, 48), (1040, 1104)])
def test_update(optimizer, first_learnt, length):
    from multiact.kernels.gpu.updates import update

    torch.manual_seed(0)
    shapes = [(3, 2, 8), (3, length), (3, length), (optimizer.moments, 3, length)]
    ours = [torch.rand(shape, dtype=torch.float64, device=DEVICE) for shape in shapes]
    theirs = [each.clone() for each in ours]
    update(optimizer, *ours, first_learnt)
    update_tensors(optimizer, *theirs, first_learnt)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    script = Path(__file__).with_name("compile_for_gpus.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(
        [sys.executable, script, str(capability)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {
        *("_mix", "_multiply", "_pool", "_unpool"),
        *("_slide", "_weight_gradient", "_sum_rows", "_update"),
    }
