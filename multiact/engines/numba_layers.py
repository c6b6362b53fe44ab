"""Each kind of layer as calls of the CPU kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from multiact.engines import layers
from multiact.engines.autograd_backend import BorrowedLayer
from multiact.engines.numba_buffers import Buffer, Buffers
from multiact.engines.numba_mixture import Mixture
from multiact.engines.numba_norms import batch_norm, layer_norm
from multiact.engines.numba_products import is_product, product
from multiact.engines.numba_program import Backward, Job, Program
from multiact.engines.windows import Window
from multiact.kernels.cpu import elementwise, pooling
from multiact.kernels.cpu.layout import aligned_zeros


def bound(job: Job) -> tuple[Buffer, Backward]:
    """Add a layer's forward calls to the program. Returns its output."""
    bind = product if is_product(job.stage) else _KERNELS.get(type(job.stage.layer), _in_pytorch)
    return bind(job)


def has_kernel(layer: layers.Layer, window: Window | None) -> bool:
    return window is not None or type(layer) in _KERNELS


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
    layers.BatchNorm: batch_norm,
    layers.LayerNorm: layer_norm,
}
