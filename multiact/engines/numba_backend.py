"""Runs a packed network on the CPU kernels.

All buffers are made once, and each layer becomes a few calls bound to them, so that a pass is a
short list of calls with no allocation: the CPU's counterpart of a CUDA graph.
"""

from functools import partial
from math import ceil, prod

import numpy as np
import torch
from torch import Tensor, nn

from multiact.engines.autograd_backend import AutogradBackend
from multiact.engines.backend import by_member
from multiact.engines.network import Network, Stage
from multiact.engines.numba_mixture import Mixture
from multiact.engines.sites import PackedSite
from multiact.kernels.cpu import bfloat16, optimizers, pooling
from multiact.kernels.cpu.layout import Array, aligned_zeros, from_lanes, to_lanes
from multiact.kernels.cpu.linear import Linear
from multiact.kernels.cpu.threads import Call, set_threads
from multiact.kernels.cpu.vectors import LANES
from multiact.nn.models import Shape
from multiact.training.optimizers import OPTIMIZERS, Optimizer


class Buffer:
    """Activations or their gradients, as [members, groups, channels, height, width, lanes]."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.features = array.reshape(*array.shape[:2], -1, LANES)
        self.units = array.reshape(*array.shape[:3], -1)
        self.planes = array.reshape(-1, *array.shape[3:])

    def flattened(self) -> "Buffer":
        return Buffer(self.features[:, :, :, None, None])

    def write(self, batch: Tensor, is_gradient: bool = False) -> None:
        """Spare lanes repeat a sample, as zeros could become NaN. Their gradient is 0."""
        rows = batch.expand(len(self.array), *batch.shape[1:]).contiguous().numpy()
        to_lanes(self.features, rows.reshape(*rows.shape[:2], -1), not is_gradient)

    def read(self, samples: int, shape: Shape) -> Tensor:
        members, groups, features, _ = self.features.shape
        rows = np.empty((members, groups * LANES, features), self.array.dtype)
        from_lanes(rows, self.features)
        return torch.from_numpy(rows.reshape(*rows.shape[:2], *shape)[:, :samples])


def _is_product(stage: Stage) -> bool:
    """The kernels have no bfloat16 convolution."""
    is_convolution = isinstance(stage.module, nn.Conv2d) and not stage.rounds
    return is_convolution or isinstance(stage.module, nn.Linear)


class NumbaBackend:
    def __init__(
        self, network: Network, batch_size: int, shared_inputs: bool, threads: int = 1
    ) -> None:
        set_threads(threads)
        self.network, self.batch_size = network, batch_size
        self.weights, self.gradients = network.weights.numpy(), network.gradients.numpy()
        self.forward_calls: list[Call] = []
        self.backward_calls: list[Call] = []
        first = next(each for each in network.stages if not isinstance(each.module, nn.Flatten))
        shared = shared_inputs and _is_product(first)
        x = self.inputs = self._buffer(network.stages[0].input_shape, 1 if shared else None)
        dx = None  # no gradient is needed before the first parameter
        for stage in network.stages:
            x, dx = self._add(stage, x, dx)
        assert dx is not None
        self.outputs, self.output_gradient = x, dx

    def forward(self, inputs: Tensor, sources: Tensor) -> Tensor:
        self.samples = inputs.shape[1]
        self.inputs.write(by_member(inputs, sources))
        for call in self.forward_calls:
            call()
        return self.outputs.read(self.samples, self.network.stages[-1].output_shape)

    def backward(self, output_gradient: Tensor) -> None:
        self.output_gradient.write(output_gradient, is_gradient=True)
        for call in self.backward_calls:
            call()

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        optimizers.update(
            OPTIMIZERS.index(optimizer),
            coefficients.numpy(),
            self.weights,
            self.gradients,
            moments.numpy(),
            self.network.first_learnt,
        )

    def _add(self, stage: Stage, x: Buffer, dx: Buffer | None) -> tuple[Buffer, Buffer | None]:
        """Append a layer, given its input and the gradient that it must fill."""
        module = stage.module
        if isinstance(module, nn.Flatten):
            return x.flattened(), dx and dx.flattened()
        y = self._buffer(stage.output_shape)
        if stage.site:
            dy = dx or (self._buffer(stage.output_shape) if stage.learns else None)
            self._add_site(stage.site, x, y, dy)  # which turns dy into dx where it lies
            return y, dy
        dy = self._buffer(stage.output_shape)
        if _is_product(stage):
            self._add_linear(stage, x, y, dx, dy)
        elif isinstance(module, nn.MaxPool2d | nn.AvgPool2d):
            self._add_pooling(stage, x, y, dx, dy)
        else:
            self._add_in_pytorch(stage, x, y, dx, dy)
        return y, dy if dx or stage.offsets else None

    def _add_linear(
        self, stage: Stage, x: Buffer, y: Buffer, dx: Buffer | None, dy: Buffer
    ) -> None:
        module, size, stride, margin = stage.module, 1, 1, 0
        if isinstance(module, nn.Conv2d):
            size, stride, margin = module.kernel_size[0], module.stride[0], int(module.padding[0])
        source, target, unpad = x.array, dx.array if dx else None, []
        if margin:
            source, inside = self._padded(x, margin)
            self.forward_calls.append(partial(np.copyto, inside, x.array))
            if dx:
                target, inside = self._padded(dx, margin)
                unpad = [partial(np.copyto, dx.array, inside)]
        layer = (bfloat16.PairedDense if stage.rounds else Linear)(
            source, y.array, stage.offsets["weight"], stage.offsets["bias"], size, stride
        )
        self.forward_calls += layer.forward(self.weights)
        calls = layer.weight_gradient(self.gradients, dy.array, self.batch_size)
        if target is not None:
            calls += [*layer.input_gradient(target, dy.array, self.weights), *unpad]
        self.backward_calls[:0] = calls

    def _add_site(self, site: PackedSite, x: Buffer, y: Buffer, dy: Buffer | None) -> None:
        mixture = Mixture(self.network, site, x.units, y.units, derivatives=True)
        self.forward_calls.append(mixture.forward)
        if dy:
            self.backward_calls.insert(0, partial(mixture.backward, dy.units))

    def _add_pooling(
        self, stage: Stage, x: Buffer, y: Buffer, dx: Buffer | None, dy: Buffer
    ) -> None:
        size, largest = stage.module.kernel_size, isinstance(stage.module, nn.MaxPool2d)
        assert isinstance(size, int)
        ranks = self._buffer(stage.input_shape) if stage.ranked_by else x
        if stage.ranked_by:
            ranking = Mixture(self.network, stage.ranked_by, x.units, ranks.units, False)
            self.forward_calls.append(ranking.forward)
        winners = aligned_zeros(y.planes.shape, y.planes.dtype)
        how = pooling.window_offsets(x.planes, size), size, largest
        operands = y.planes, winners, x.planes, ranks.planes
        self.forward_calls.append(partial(pooling.pool, *operands, *how))
        if dx:
            calls: list[Call] = [partial(pooling.unpool, dx.planes, winners, dy.planes, *how)]
            if any(side % size for side in x.planes.shape[1:3]):  # an edge that no window covers
                calls.insert(0, partial(dx.planes.fill, 0))
            self.backward_calls[:0] = calls

    def _add_in_pytorch(
        self, stage: Stage, x: Buffer, y: Buffer, dx: Buffer | None, dy: Buffer
    ) -> None:
        layer = AutogradBackend(self.network, [stage])

        def forward() -> None:
            inputs = x.read(self.samples, stage.input_shape)
            y.write(layer.forward(inputs.requires_grad_(dx is not None)))

        def backward() -> None:
            gradient = layer.backward(dy.read(self.samples, stage.output_shape))
            if dx and gradient is not None:
                dx.write(gradient, is_gradient=True)

        self.forward_calls.append(forward)
        if dx or stage.offsets:
            self.backward_calls.insert(0, backward)

    def _buffer(self, shape: Shape, members: int | None = None) -> Buffer:
        image = shape if len(shape) == 3 else (shape[0], 1, prod(shape[1:]))
        leading = members or self.network.members, ceil(self.batch_size / LANES)
        return Buffer(aligned_zeros((*leading, *image, LANES), self.weights.dtype))

    def _padded(self, buffer: Buffer, margin: int) -> tuple[Array, Array]:
        """A zeroed array with a margin, and the view of its inside."""
        members, _, channels, height, width, _ = buffer.array.shape
        padded = self._buffer((channels, height + 2 * margin, width + 2 * margin), members).array
        return padded, padded[:, :, :, margin:-margin, margin:-margin]
