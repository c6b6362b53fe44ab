"""Each CPU kernel against PyTorch's own operation, over random shapes, gradients included."""

import os
import subprocess
import sys
from functools import partial

import kernel_oracle
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from multiact import MultiActivation
from multiact.engines.numba_backend import NumbaBackend
from multiact.kernels.cpu import threads
from multiact.kernels.cpu.compiling import cpu_has
from multiact.nn.blocks import UnitNorm
from multiact.spec.activation import CATALOGUE

samples = st.integers(1, 40)
DTYPES = [torch.float32, torch.float64][: 1 if "NUMBA_CPU_NAME" in os.environ else 2]
agrees_with_pytorch = partial(
    kernel_oracle.agrees_with_pytorch, partial(NumbaBackend, shared_inputs=False)
)


@pytest.mark.parametrize("dtype", DTYPES)
@given(widths=st.tuples(*[st.integers(1, 70)] * 3), count=samples)
@example(widths=(1500, 1100, 3), count=5)
@example(widths=(21, 17, 3), count=1100)
def test_dense(widths, count, dtype):
    a, b, c = widths
    agrees_with_pytorch(lambda: [nn.Linear(a, b), nn.Linear(b, c)], (a,), count, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    channels=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    kernel=st.integers(1, 5),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    spare=st.tuples(st.integers(0, 7), st.integers(0, 7)),
    count=samples,
)
@example(channels=(17, 3), kernel=1, stride=2, padding=0, spare=(0, 0), count=4)
def test_convolution(channels, kernel, stride, padding, spare, count, dtype):
    def layers():
        return [nn.Conv2d(2, channels[0], 1), nn.Conv2d(*channels, kernel, stride, padding)]

    agrees_with_pytorch(layers, (2, kernel + spare[0], kernel + spare[1]), count, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    kind=st.sampled_from([nn.MaxPool2d, nn.AvgPool2d]),
    activation=st.sampled_from(["tanh", "gcu"]),  # one never falls, and the other does
    size=st.integers(1, 4),
    spare=st.tuples(st.integers(0, 7), st.integers(0, 7)),
    count=samples,
)
def test_pooling(kind, activation, size, spare, count, dtype):
    def layers():
        return [nn.Conv2d(2, 3, 1), MultiActivation(activation, 3, dim=1), kind(size)]

    agrees_with_pytorch(layers, (2, size + spare[0], size + spare[1]), count, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@given(palette=st.lists(st.sampled_from(list(CATALOGUE)), min_size=1, max_size=4), count=samples)
def test_mixtures(palette, count, dtype):
    def layers():
        return [nn.Conv2d(2, 7, 1), MultiActivation("once_triple", 7, palette=palette, dim=1)]

    agrees_with_pytorch(layers, (2, 3, 2), count, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=12)
@given(
    channels=st.tuples(st.integers(8, 20), st.integers(8, 20)),
    groups=st.sampled_from([1, 1, 3]),
    padding=st.integers(0, 2),
    sides=st.tuples(st.integers(6, 13), st.integers(6, 13)),
    count=samples,
)
def test_three_by_three_and_grouped_convolutions(channels, groups, padding, sides, count, dtype):
    a, b = (groups * each for each in channels)

    def layers():
        return [nn.Conv2d(2, a, 1), nn.Conv2d(a, b, 3, 1, padding, groups=groups, bias=a > b)]

    agrees_with_pytorch(layers, (2, *sides), count, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=12)
@given(size=st.integers(1, 3), sides=st.tuples(*[st.integers(3, 7)] * 2), count=st.integers(2, 40))
def test_norms(size, sides, count, dtype):
    def layers():
        norm = nn.BatchNorm2d(5)
        nn.init.normal_(norm.weight)  # a negative one turns a window's least into its largest
        pooling = nn.MaxPool2d(size), nn.Conv2d(5, 6, 1), UnitNorm(6), nn.AdaptiveAvgPool2d(1)
        return [nn.Conv2d(2, 5, 1, bias=False), norm, *pooling]

    agrees_with_pytorch(layers, (2, *sides), count, dtype)


@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="this is that process")
def test_on_a_cpu_with_no_wide_vectors():
    """Which has smaller tiles."""
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "pytest", "-q", "-k", "test_dense or three_by_three", __file__]
    finished = subprocess.run(command, env=generic, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout


@pytest.mark.skipif(not cpu_has("avx512bf16"), reason="this CPU has no bfloat16 products")
@given(widths=st.tuples(*[st.integers(64, 99)] * 3), count=samples)
def test_dense_in_bfloat16(widths, count):
    a, b, c = widths
    agrees_with_pytorch(lambda: [nn.Linear(a, b), nn.Linear(b, c)], (a,), count, torch.bfloat16)


def test_threads_share_out_each_product(monkeypatch):
    monkeypatch.setattr(threads, "_MULTIPLICATIONS_PER_THREAD", 1)

    def layers():
        return [
            nn.Conv2d(2, 8, 3),
            nn.Conv2d(8, 9, 3),
            nn.BatchNorm2d(9),
            nn.Flatten(),
            nn.Linear(144, 9),
        ]

    on_three = partial(NumbaBackend, shared_inputs=False, threads=3)
    kernel_oracle.agrees_with_pytorch(on_three, layers, (2, 8, 8), 70, torch.float32)
