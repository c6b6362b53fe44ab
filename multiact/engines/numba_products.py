"""Dense layers and convolutions as calls of the CPU kernels."""

from functools import partial

import numpy as np
from torch import Tensor

from multiact.engines import layers
from multiact.engines.network import Stage
from multiact.engines.numba_buffers import Buffer
from multiact.engines.numba_program import Backward, Job
from multiact.engines.windows import Window, window_of
from multiact.kernels.cpu import bfloat16, sparse, winograd
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.linear import Linear


def is_product(stage: Stage) -> bool:
    """The kernels have no bfloat16 convolution."""
    if isinstance(stage.layer, layers.Convolution) and stage.rounds:
        return False
    return window_of(stage.layer, stage.shapes.get("weight")) is not None


def is_winograd(layer: layers.Layer, window: Window | None) -> bool:
    is_three_by_three = window is not None and window[:2] == (3, 1) and window.padding <= 2
    is_whole = isinstance(layer, layers.Convolution) and layer.groups == 1
    return (
        is_three_by_three and is_whole and winograd.pays_off(layer.inputs[0].shape[0], *layer.shape)
    )


def product(job: Job) -> tuple[Buffer, Backward]:
    if job.stage.background is not None:
        return _sparse_product(job, job.stage.background)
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
