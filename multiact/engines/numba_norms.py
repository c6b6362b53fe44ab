"""Batch norm and layer norm as calls of the CPU kernels."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from multiact.engines import layers
from multiact.engines.numba_buffers import Buffer
from multiact.engines.numba_program import Backward, Job
from multiact.kernels.cpu import norms, pooling
from multiact.kernels.cpu.linear import offsets
from multiact.kernels.cpu.threads import Call, threads_for, together
from multiact.kernels.cpu.vectors import LANES


def batch_norm(job: Job) -> tuple[Buffer, Backward]:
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


def layer_norm(job: Job) -> tuple[Buffer, Backward]:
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
