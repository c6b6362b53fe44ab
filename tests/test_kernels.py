"""Each kernel against PyTorch's own operation, over random shapes, gradients included."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from multiact.engines.kernel_backend import KernelBackend
from torch import nn

from multiact import MultiActivation
from multiact.engines.network import Network
from multiact.kernels.cpu import activations, bfloat16, threads
from multiact.nn.mixing import activation_named

samples = st.integers(1, 40)
TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-10, torch.bfloat16: 2e-2}
DTYPES = list(TOLERANCES)[: 1 if "NUMBA_CPU_NAME" in os.environ else 2]


def agrees_with_pytorch(layers, shape, count, dtype):
    """`layers` makes a fresh list for each of two members."""
    torch.manual_seed(0)
    tolerance, may_round = TOLERANCES[dtype], dtype == torch.bfloat16
    dtype = torch.float32 if may_round else dtype
    models = [nn.Sequential(*layers()).to(dtype) for _ in range(2)]
    network = Network(models, shape, torch.zeros((), dtype=dtype))
    backend = KernelBackend(network, count + 3, shared_inputs=False, may_round=may_round)
    for size in (count + 3, count):  # a short batch after a full one must find nothing stale
        x = torch.randn(2, size, *shape, dtype=dtype)
        outputs = backend.forward(x)
        slope = torch.randn_like(outputs)
        backend.backward(slope)
    for member, model in enumerate(models):
        expected = model(x[member])
        expected.backward(slope[member])
        torch.testing.assert_close(outputs[member], expected, atol=tolerance, rtol=tolerance)
        for stage in network.stages:
            for name, found in stage.views(network.gradients).items():
                wanted = model.get_parameter(f"{stage.name}.{name}").grad
                scale = tolerance * max(1, float(wanted.abs().max()))
                torch.testing.assert_close(found[member], wanted, atol=scale, rtol=0)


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
    size=st.integers(1, 4),
    spare=st.tuples(st.integers(0, 7), st.integers(0, 7)),
    count=samples,
)
def test_pooling(kind, size, spare, count, dtype):
    def layers():
        return [nn.Conv2d(2, 3, 1), kind(size), MultiActivation("tanh", 3, dim=1)]

    agrees_with_pytorch(layers, (2, size + spare[0], size + spare[1]), count, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    palette=st.lists(st.sampled_from(activations.COMPILED), min_size=1, max_size=4), count=samples
)
def test_mixtures(palette, count, dtype):
    def layers():
        return [nn.Conv2d(2, 7, 1), MultiActivation("once_triple", 7, palette=palette, dim=1)]

    agrees_with_pytorch(layers, (2, 3, 2), count, dtype)


@pytest.mark.parametrize("name", activations.COMPILED)
def test_activations_from_tiny_to_huge(name):
    magnitudes = np.geomspace(1e-20, 1e6, 799)
    x = np.concatenate([-magnitudes, magnitudes, [0, np.nan]]).astype(np.float32)
    exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = activation_named(name)(exact)
    expected.sum().backward()
    slope, value = x.reshape(1, 1, 1, -1).copy(), np.empty((1, 1, 1, len(x)), np.float32)
    kinds = np.array([activations.COMPILED.index(name)])
    activations.activate(value, slope, kinds, np.ones((1, 1, 1), np.float32), 0)
    np.testing.assert_allclose(value.ravel(), expected.detach(), rtol=2e-6, atol=1e-30)
    np.testing.assert_allclose(slope.ravel()[:-1], exact.grad[:-1], atol=2e-6)


@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="this is that process")
def test_on_a_cpu_with_no_wide_vectors():
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "pytest", "-q", __file__]
    finished = subprocess.run(command, env=generic, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout


@pytest.mark.skipif(not bfloat16.pays_off(64, 64), reason="this CPU has no bfloat16 products")
@given(widths=st.tuples(*[st.integers(64, 99)] * 3), count=samples)
def test_dense_in_bfloat16(widths, count):
    a, b, c = widths
    agrees_with_pytorch(lambda: [nn.Linear(a, b), nn.Linear(b, c)], (a,), count, torch.bfloat16)


def test_threads_share_out_each_product(monkeypatch):
    monkeypatch.setattr(threads, "_threads", 3)
    monkeypatch.setattr(threads, "_MULTIPLICATIONS_PER_THREAD", 1)

    def layers():
        return [nn.Conv2d(2, 5, 3), nn.Conv2d(5, 7, 3), nn.Flatten(), nn.Linear(63, 9)]

    agrees_with_pytorch(layers, (2, 7, 7), 70, torch.float32)
