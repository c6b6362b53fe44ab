"""Convolutions and dense layers as tables for the one matrix product.

Activations are [members, groups, channels, height, width, 16 lanes]. A dense layer is the
convolution of a 1×1 image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from multiact.kernels import products
from multiact.kernels.compiling import kernel
from multiact.kernels.layout import Array, aligned_zeros, from_lanes
from multiact.kernels.vectors import LANES, load, total, zeros

Call = Callable[[], object]


def _offsets(*axes: tuple[int, int]) -> Array:
    """Every offset of a grid given as (length, stride) per axis, in row-major order."""
    return np.ravel(reduce(np.add.outer, [np.arange(n) * stride for n, stride in axes]))


@dataclass
class Linear:
    """`y` is the convolution of `x`, with parameters at offsets into each member's flat weights."""

    x: Array
    y: Array
    weight_at: int
    bias_at: int
    size: int = 1
    stride: int = 1

    def __post_init__(self) -> None:
        _, groups, channels, height, width, _ = self.x.shape
        _, _, filters, rows, columns, _ = self.y.shape
        line, plane = width * LANES, height * width * LANES
        self.taps = _offsets((channels, plane), (self.size, line), (self.size, LANES))
        self.windows = _offsets(
            (groups, channels * plane), (rows, self.stride * line), (columns, self.stride * LANES)
        )
        self.planes = _offsets((filters, rows * columns * LANES))
        self.pixels = _offsets((groups, filters * rows * columns * LANES), (rows * columns, LANES))
        self.filters = self.weight_at + _offsets((filters, len(self.taps)))
        self.entries = np.arange(len(self.taps))

    def forward(self, weights: Array) -> list[Call]:
        call = products.bind(
            self.y,
            weights,
            self.x,
            rows=(self.planes, self.filters),
            columns=(self.pixels, self.windows),
            terms=(self.entries, self.taps),
            bias=self.bias_at + np.arange(len(self.filters)),
        )
        return [call]

    def input_gradient(self, dx: Array, dy: Array, weights: Array) -> list[Call]:
        # Each pixel scatters into its window. Gathering instead would multiply many padded zeros.
        scatters = self.size > 1 or self.stride > 1
        call = products.bind(
            dx,
            weights,
            dy,
            rows=(self.taps, self.entries),
            columns=(self.windows, self.pixels),
            terms=(self.filters, self.planes),
            add=scatters,
        )
        return [partial(dx.fill, 0), call] if scatters else [call]

    def weight_gradient(self, gradients: Array, dy: Array, samples: int) -> list[Call]:
        bias = partial(_bias_gradient, gradients, self.bias_at, dy.reshape(*dy.shape[:3], -1))
        if self.x.shape[3:5] == (1, 1) and len(self.taps) >= LANES:
            return [*self._dense_weight_gradient(gradients, dy, samples), bias]
        call = products.bind(
            gradients,
            dy,
            self.x,
            rows=(self.filters, self.planes),
            columns=(self.entries, self.taps),
            terms=(self.pixels, self.windows),
            sum_lanes=True,
            block=256,
        )
        return [call, bias]

    def _dense_weight_gradient(self, gradients: Array, dy: Array, samples: int) -> list[Call]:
        """With one pixel, summing lanes would cost more than the product: put inputs in lanes."""
        members, groups, inputs = self.x.shape[:3]
        pitch = (-(-inputs // LANES) | 1) * LANES  # an odd number of cache lines spreads the rows
        batch = aligned_zeros((members, groups * LANES, pitch), self.x.dtype)
        # The last vector overlaps its neighbour, and writes the same values again.
        starts = np.minimum(np.arange(0, inputs, LANES), inputs - LANES)
        lanes = np.add.outer(self.pixels, np.arange(LANES)).ravel()[:samples]
        call = products.bind(
            gradients,
            dy,
            batch,
            rows=(self.filters, self.planes),
            columns=(starts, starts),
            terms=(lanes, _offsets((samples, pitch))),
            block=samples,  # one block, or the overlap would be added twice
        )
        return [partial(from_lanes, batch, self.x.reshape(members, groups, inputs, LANES)), call]


@kernel
def _bias_gradient(gradients: Array, bias_at: int, dy: Array) -> None:
    members, groups, filters, length = dy.shape
    for member in range(members):
        for index in range(filters):
            summed = zeros(dy)
            for group in range(groups):
                for offset in range(0, length, LANES):
                    summed = summed + load(dy[member, group, index], offset)
            gradients[member, bias_at + index] = total(summed)
