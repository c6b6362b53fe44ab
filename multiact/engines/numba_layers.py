"""Each kind of layer as calls of the CPU kernels."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from multiact.engines import layers
from multiact.engines.autograd_backend import BorrowedLayer
from multiact.engines.network import Network, Stage
from multiact.engines.numba_buffers import Buffer, Buffers
from multiact.engines.numba_mixture import Mixture
from multiact.engines.windows import Window, window_of
from multiact.kernels.cpu import bfloat16, elementwise, norms, pooling, sparse, winograd
from multiact.kernels.cpu.layout import Array, aligned_zeros
from multiact.kernels.cpu.linear import Linear, offsets
from multiact.kernels.cpu.threads import Call, threads_for, together
from multiact.kernels.cpu.vectors import LANES

# Given the gradient of a layer's output, it adds the calls that fill those of its parameters and
# inputs, and returns the latter.
Backward = Callable[[Buffer], list[Buffer | None]]


class Program:
    def __init__(self, network: Network, batch_size: int) -> None:
        self.network, self.batch_size, self.samples = network, batch_size, 0
        self.weights, self.gradients = network.weights.numpy(), network.gradients.numpy()
        self.buffers = Buffers(network.members, batch_size, self.weights.dtype)
        self.present = aligned_zeros((self.buffers.groups * LANES,), self.weights.dtype)
        self.forward: list[Call] = []
        self.backward: list[Call] = []

    def set_batch(self, batch: Tensor) -> None:
        """It has a row for each member, or one for all."""
        self.batch, samples = batch, batch.shape[1]
        if samples != self.samples:
            self.samples, self.present[:] = samples, np.arange(len(self.present)) < samples


class Job(NamedTuple):
    program: Program
    stage: Stage
    inputs: list[Buffer]
    may_overwrite: bool  # its first input, which nothing else reads
    pooled_by: Stage | None  # the max-pooling that a batch norm is to do too

    def passes_on(self, index: int = 0) -> bool:
        return self.program.network.needs_gradient[self.stage.sources[index]]

    def own(self, flat: Array, role: str, otherwise: float) -> Array:
        """A norm's parameter, as [members, units]."""
        units, start = self.stage.layer.shape[0], self.stage.offsets.get(role)
        if start is None:
            return np.full((len(flat), units), otherwise, flat.dtype)
        return flat[:, start : start + units]


def bound(job: Job) -> tuple[Buffer, Backward]:
    """Add a layer's forward calls to the program. Returns its output."""
    layer = job.stage.layer
    if job.stage.background is not None:
        return _sparse_product(job, job.stage.background)
    if is_product(job.stage):
        return _product(job)
    return _KERNELS.get(type(layer), _in_pytorch)(job)


def is_product(stage: Stage) -> bool:
    """The kernels have no bfloat16 convolution."""
    if isinstance(stage.layer, layers.Convolution) and stage.rounds:
        return False
    return window_of(stage.layer, stage.shapes.get("weight")) is not None


def has_kernel(layer: layers.Layer, window: Window | None) -> bool:
    return window is not None or type(layer) in _KERNELS


def is_winograd(layer: layers.Layer, window: Window | None) -> bool:
    is_three_by_three = window is not None and window[:2] == (3, 1) and window.padding <= 2
    is_whole = isinstance(layer, layers.Convolution) and layer.groups == 1
    return (
        is_three_by_three and is_whole and winograd.pays_off(layer.inputs[0].shape[0], *layer.shape)
    )


def _product(job: Job) -> tuple[Buffer, Backward]:
    program, stage, (x,) = job.program, job.stage, job.inputs
    window, y = (
        window_of(stage.layer, stage.shapes["weight"]),
        program.buffers.new(stage.layer.shape),
    )
    assert window is not None
    parameters, margin = (stage.offsets["weight"], stage.offsets.get("bias")), window.padding
    groups = stage.layer.groups if isinstance(stage.layer, layers.Convolution) else 1
    parts: list[Linear | winograd.Winograd]
    if is_winograd(stage.layer, window):
        parts, margin = [winograd.Winograd(x.array, y.array, *parameters, margin)], 0
    else:
        source = x
        if margin:
            source = program.buffers.new(_padded(x, margin), len(x.array))
            program.forward.append(partial(np.copyto, _inside(source, margin), x.array))
        kind = bfloat16.PairedDense if stage.rounds else Linear
        arguments = source.array, y.array, *parameters, window.size, window.stride
        parts = [kind(*arguments, part, groups) for part in range(groups)]
    for part in parts:
        program.forward += part.forward(program.weights)

    def backward(dy: Buffer) -> list[Buffer | None]:
        for part in parts:
            program.backward += part.weight_gradient(
                program.gradients, dy.array, program.batch_size
            )
        if not job.passes_on():
            return [None]
        dx = program.buffers.used(x.shape)
        target = program.buffers.used(_padded(x, margin)) if margin else dx
        for part in parts:
            program.backward += part.input_gradient(target.array, dy.array, program.weights)
        if margin:
            program.backward.append(partial(np.copyto, dx.array, _inside(target, margin)))
            program.buffers.release(target)
        return [dx]

    return y, backward


def _sparse_product(job: Job, background: Tensor) -> tuple[Buffer, Backward]:
    program, stage = job.program, job.stage
    y, (features, pitch) = program.buffers.new(stage.layer.shape), stage.stored_shape("weight")
    parameters = stage.offsets["weight"], stage.offsets.get("bias")
    layer = sparse.SparseDense(y.array, background.numpy(), (features, pitch), *parameters)

    def batch_of(member: int) -> Array:
        return program.batch[member % len(program.batch)].flatten(1).contiguous().numpy()

    def backward(dy: Buffer) -> list[Buffer | None]:
        program.backward += layer.weight_gradient(program.gradients, dy.array)
        return [None]

    program.forward += layer.forward(program.weights, batch_of)
    return y, backward


def _padded(x: Buffer, margin: int) -> tuple[int, ...]:
    return x.shape[0], x.shape[1] + 2 * margin, x.shape[2] + 2 * margin


def _inside(padded: Buffer, margin: int) -> Array:
    return padded.array[:, :, :, margin:-margin, margin:-margin]


def _reshape(job: Job) -> tuple[Buffer, Backward]:
    (x,) = job.inputs
    return Buffer(x.memory, job.stage.layer.shape), lambda dy: [Buffers.shared(dy, x.shape)]


def _site(job: Job) -> tuple[Buffer, Backward]:
    program, site, (x,) = job.program, job.stage.site, job.inputs
    assert site is not None
    y, slope = program.buffers.new(x.shape), x
    if not job.may_overwrite:
        slope = program.buffers.new(x.shape)
        program.forward.append(partial(np.copyto, slope.array, x.array))
    mixture = Mixture(program.network, site, slope.units, y.units, derivatives=True)
    program.forward.append(mixture.forward)

    def backward(dy: Buffer) -> list[Buffer | None]:
        if site.rows:
            program.backward.append(partial(mixture.learnt_gradients, dy.units))
        return [_times(program, dy, slope) if job.passes_on() else None]

    return y, backward


def _times(program: Program, dy: Buffer, factor: Buffer) -> Buffer:
    """Where `dy` lies, unless another layer has yet to read it."""
    dx = Buffers.shared(dy) if dy.memory.readers == 1 else program.buffers.used(dy.shape)
    program.backward.append(partial(elementwise.multiply, dx.array, dy.array, factor.array))
    return dx


def _dropout(job: Job) -> tuple[Buffer, Backward]:
    program, network, layer, (x,) = job.program, job.program.network, job.stage.layer, job.inputs
    assert isinstance(layer, layers.Dropout)
    y, mask = program.buffers.new(x.shape), program.buffers.new(x.shape)
    keys = job.stage.buffers["key"].numpy()

    def forward() -> None:
        if network.training:
            elementwise.dropout_mask(mask.features, keys, int(network.pass_number), layer.rate)
            elementwise.multiply(y.array, x.array, mask.array)
        else:
            np.copyto(y.array, x.array)

    program.forward.append(forward)
    return y, lambda dy: [_times(program, dy, mask)]


def _sum(job: Job) -> tuple[Buffer, Backward]:
    a, b = job.inputs
    y = a if job.may_overwrite else job.program.buffers.new(a.shape)
    job.program.forward.append(partial(elementwise.add, y.array, a.array, b.array))
    return y, lambda dy: [Buffers.shared(dy) if job.passes_on(n) else None for n in range(2)]


def _gate(job: Job) -> tuple[Buffer, Backward]:
    program, (a, b) = job.program, job.inputs
    y = program.buffers.new(a.shape)
    program.forward.append(partial(elementwise.multiply, y.array, a.array, b.array))

    def backward(dy: Buffer) -> list[Buffer | None]:
        gradients = [program.buffers.used(a.shape) for _ in job.inputs]
        for gradient, other in zip(gradients, (b, a), strict=True):
            program.backward.append(
                partial(elementwise.multiply, gradient.array, dy.array, other.array)
            )
        return [*gradients]

    return y, backward


def _pooling(job: Job) -> tuple[Buffer, Backward]:
    program, stage, layer, (x,) = job.program, job.stage, job.stage.layer, job.inputs
    assert isinstance(layer, layers.Pooling)
    y, ranks = program.buffers.new(layer.shape), x
    if stage.ranked_by:
        ranks = program.buffers.new(x.shape)
        ranking = Mixture(program.network, stage.ranked_by, x.units, ranks.units, False)
        program.forward.append(ranking.forward)
    winners = aligned_zeros(y.planes.shape, y.planes.dtype)
    how = pooling.window_offsets(x.planes, layer.size), layer.size, layer.largest
    program.forward.append(partial(pooling.pool, y.planes, winners, x.planes, ranks.planes, *how))

    def backward(dy: Buffer) -> list[Buffer | None]:
        dx = program.buffers.used(x.shape)
        if any(side % layer.size for side in x.shape[1:]):  # an edge that no window covers
            program.backward.append(partial(dx.planes.fill, 0))
        program.backward.append(partial(pooling.unpool, dx.planes, winners, dy.planes, *how))
        return [dx]

    return y, backward


def _global_mean(job: Job) -> tuple[Buffer, Backward]:
    program, (x,) = job.program, job.inputs
    y = program.buffers.new(job.stage.layer.shape)
    program.forward.append(partial(pooling.plane_means, y.planes, x.planes))

    def backward(dy: Buffer) -> list[Buffer | None]:
        dx = program.buffers.used(x.shape)
        program.backward.append(partial(pooling.spread_over_planes, dx.planes, dy.planes))
        return [dx]

    return y, backward


def _batch_norm(job: Job) -> tuple[Buffer, Backward]:
    program, layer, (x,) = job.program, job.stage.layer, job.inputs
    assert isinstance(layer, layers.BatchNorm)
    pooled = job.pooled_by.layer if job.pooled_by else None
    size = pooled.size if isinstance(pooled, layers.Pooling) else 1
    y = program.buffers.new((pooled or layer).shape)
    winners = program.buffers.new(y.shape) if pooled else y
    (height, width), line = y.array.shape[3:5], x.array.shape[4] * LANES
    windows = (
        offsets((height, size * line), (width, size * LANES)),
        pooling.window_offsets(x.planes, size),
    )
    weight, bias = job.own(program.weights, "weight", 1), job.own(program.weights, "bias", 0)
    mean, variance = (job.stage.buffers[role].numpy() for role in ("mean", "variance"))
    kept = np.zeros((len(weight), 2, x.shape[0]))
    edges = np.linspace(0, x.shape[0], threads_for(40 * x.array[0].size) + 1).astype(int)

    def for_all_units(call: Callable[..., None]) -> Call:
        return together([partial(call, first, last) for first, last in pairwise(edges)])

    def forward_in(training: bool) -> list[Call]:
        settings = float(layer.momentum), float(layer.eps), training
        return [
            for_all_units(
                partial(
                    norms.batch_norm,
                    y.units[m],
                    winners.units[m],
                    x.units[m],
                    *windows,
                    program.present,
                    (weight[m], bias[m]),
                    (mean[m], variance[m]),
                    kept[m],
                    settings,
                )
            )
            for m in range(len(weight))
        ]

    by_mode = {training: forward_in(training) for training in (False, True)}
    program.forward.append(lambda: [call() for call in by_mode[program.network.training]])

    def backward(dy: Buffer) -> list[Buffer | None]:
        dx = x if job.may_overwrite else program.buffers.used(x.shape)
        gradients = [job.own(program.gradients, role, 0) for role in ("weight", "bias")]
        for m in range(len(weight)):
            arrays = (
                dx.units[m],
                dy.units[m],
                winners.units[m],
                x.units[m],
                *windows,
                program.present,
            )
            own = weight[m], (gradients[0][m], gradients[1][m]), kept[m]
            program.backward.append(
                for_all_units(partial(norms.batch_norm_gradients, *arrays, *own))
            )
        return [dx]

    return y, backward


def _layer_norm(job: Job) -> tuple[Buffer, Backward]:
    program, layer, (x,) = job.program, job.stage.layer, job.inputs
    assert isinstance(layer, layers.LayerNorm)
    y, normed = program.buffers.new(x.shape), program.buffers.new(x.shape)
    spreads = np.zeros_like(x.units[:, :, 0], order="C")
    weight, bias = job.own(program.weights, "weight", 1), job.own(program.weights, "bias", 0)
    for m in range(len(weight)):
        arrays = y.units[m], normed.units[m], spreads[m], x.units[m]
        program.forward.append(partial(norms.layer_norm, *arrays, (weight[m], bias[m]), layer.eps))

    def backward(dy: Buffer) -> list[Buffer | None]:
        dx = program.buffers.used(x.shape)
        gradients = [job.own(program.gradients, role, 0) for role in ("weight", "bias")]
        for m in range(len(weight)):
            arrays = dx.units[m], dy.units[m], normed.units[m], spreads[m], weight[m]
            own = gradients[0][m], gradients[1][m]
            program.backward.append(partial(norms.layer_norm_gradients, *arrays, own))
        return [dx]

    return y, backward


def _in_pytorch(job: Job) -> tuple[Buffer, Backward]:
    program, layer = job.program, BorrowedLayer(job.program.network, job.stage)
    y = program.buffers.new(job.stage.layer.shape)
    program.forward.append(
        lambda: y.write(layer.forward([x.read(program.samples) for x in job.inputs]))
    )

    def backward(dy: Buffer) -> list[Buffer | None]:
        targets = [
            program.buffers.used(x.shape) if job.passes_on(n) else None
            for n, x in enumerate(job.inputs)
        ]

        def call() -> None:
            for target, gradient in zip(
                targets, layer.backward(dy.read(program.samples)), strict=True
            ):
                if target and gradient is not None:
                    target.write(gradient, is_gradient=True)

        program.backward.append(call)
        return targets

    return y, backward


_KERNELS: dict[type[layers.Layer], Callable[[Job], tuple[Buffer, Backward]]] = {
    layers.Reshape: _reshape,
    layers.Site: _site,
    layers.Dropout: _dropout,
    layers.Sum: _sum,
    layers.Product: _gate,
    layers.Pooling: _pooling,
    layers.GlobalMean: _global_mean,
    layers.BatchNorm: _batch_norm,
    layers.LayerNorm: _layer_norm,
}
