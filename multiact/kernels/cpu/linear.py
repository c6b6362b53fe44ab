"""Convolutions and dense layers as tables for the one matrix product.

Activations are [members, groups, channels, height, width, 16 lanes]. A dense layer is the
convolution of a 1×1 image.
"""

from dataclasses import dataclass
from functools import partial, reduce
from math import ceil

import numpy as np

from multiact.kernels.cpu import products
from multiact.kernels.cpu.compiling import kernel
from multiact.kernels.cpu.layout import Array, aligned_zeros, from_lanes
from multiact.kernels.cpu.threads import Call, threads_for, together
from multiact.kernels.cpu.vectors import LANES, load, total, zeros


def offsets(*axes: tuple[int, int]) -> Array:
    """Every offset of a grid given as (length, stride) per axis, in row-major order."""
    return np.ravel(reduce(np.add.outer, [np.arange(n) * stride for n, stride in axes]))


@dataclass
class Linear:
    """`y` is the convolution of `x`, with parameters at offsets into each member's flat weights."""

    x: Array
    y: Array
    weight_at: int
    bias_at: int | None
    size: int = 1
    stride: int = 1
    part: int = 0  # which of a grouped convolution's `parts` this is
    parts: int = 1

    def __post_init__(self) -> None:
        _, groups, channels, height, width, _ = self.x.shape
        _, _, filters, rows, columns, _ = self.y.shape
        line, plane = width * LANES, height * width * LANES
        own_channels, own_filters = channels // self.parts, filters // self.parts
        first_channel, self.first_filter = self.part * own_channels, self.part * own_filters
        self.taps = offsets((own_channels, plane), (self.size, line), (self.size, LANES))
        self.taps += first_channel * plane
        self.windows = offsets(
            (groups, channels * plane), (rows, self.stride * line), (columns, self.stride * LANES)
        )
        own = self.first_filter + np.arange(own_filters)
        self.planes = own * (rows * columns * LANES)
        self.pixels = offsets((groups, filters * rows * columns * LANES), (rows * columns, LANES))
        self.filters = self.weight_at + own * len(self.taps)
        self.entries = np.arange(len(self.taps))

    def forward(self, weights: Array) -> list[Call]:
        filters = self.first_filter + np.arange(len(self.filters))
        call = products.bind(
            self.y,
            weights,
            self.x,
            rows=(self.planes, self.filters),
            columns=(self.pixels, self.windows),
            terms=(self.entries, self.taps),
            bias=products.NO_BIAS if self.bias_at is None else self.bias_at + filters,
        )
        return [call]

    def input_gradient(self, dx: Array, dy: Array, weights: Array) -> list[Call]:
        # Each pixel scatters into its window. Gathering instead would multiply many padded zeros.
        bind = partial(
            products.bind,
            dx,
            weights,
            dy,
            rows=(self.taps, self.entries),
            terms=(self.filters, self.planes),
        )
        if self.size == self.stride == 1:
            return [bind(columns=(self.windows, self.pixels))]
        # Windows overlap, so threads must take whole groups of samples.
        by_group = np.stack([self.windows, self.pixels]).reshape(2, dy.shape[1], -1)
        threads = min(dy.shape[1], threads_for(dy.size * len(self.taps)))
        calls = [
            bind(columns=(windows.ravel(), pixels.ravel()), add=True, threads=1)
            for windows, pixels in np.array_split(by_group, threads, axis=1)
        ]
        return [partial(dx.fill, 0), together(calls)] if self.part == 0 else [together(calls)]

    def weight_gradient(self, gradients: Array, dy: Array, samples: int) -> list[Call]:
        bias = bias_gradient(gradients, self.bias_at, dy) if self.part == 0 else []
        if self.x.shape[3:5] == (1, 1) and len(self.taps) >= LANES and self.parts == 1:
            return [*self._dense_weight_gradient(gradients, dy, samples), *bias]
        call = products.bind(
            gradients,
            dy,
            self.x,
            rows=(self.filters, self.planes),
            columns=(self.entries, self.taps),
            terms=(self.pixels, self.windows),
            mode=products.LANE_SUM,
            block=256,
        )
        return [call, *bias]

    def _dense_weight_gradient(self, gradients: Array, dy: Array, samples: int) -> list[Call]:
        """With one pixel, summing lanes would cost more than the product: put inputs in lanes."""
        members, groups, inputs = self.x.shape[:3]
        pitch = (ceil(inputs / LANES) | 1) * LANES  # an odd number of cache lines spreads the rows
        batch = aligned_zeros((members, groups * LANES, pitch), self.x.dtype)
        transpose = partial(from_lanes, batch, self.x.reshape(members, groups, inputs, LANES))
        return [transpose, *self._outer_product(gradients, dy, batch, samples)]

    def _outer_product(self, gradients: Array, dy: Array, batch: Array, samples: int) -> list[Call]:
        return [self._bind_outer_product(gradients, dy, batch, samples, products.SPREAD)]

    def _bind_outer_product(
        self, gradients: Array, dy: Array, batch: Array, samples: int, mode: int
    ) -> Call:
        # The last vector overlaps its neighbour, and writes the same values again.
        starts = np.minimum(np.arange(0, len(self.taps), LANES), len(self.taps) - LANES)
        lanes = np.add.outer(self.pixels, np.arange(LANES)).ravel()[:samples]
        return products.bind(
            gradients,
            dy,
            batch,
            rows=(self.filters, self.planes),
            columns=(starts, starts),
            terms=(lanes, offsets((samples, batch.shape[2]))),
            mode=mode,
            block=samples,  # one block, or the overlap would be added twice
        )


def bias_gradient(gradients: Array, bias_at: int | None, dy: Array) -> list[Call]:
    by_filter = dy.reshape(*dy.shape[:3], -1)
    return [] if bias_at is None else [partial(_sum_by_filter, gradients, bias_at, by_filter)]


@kernel
def _sum_by_filter(gradients: Array, bias_at: int, dy: Array) -> None:
    members, groups, filters, length = dy.shape
    for member in range(members):
        for index in range(filters):
            summed = zeros(dy)
            for group in range(groups):
                for offset in range(0, length, LANES):
                    summed = summed + load(dy[member, group, index], offset)
            gradients[member, bias_at + index] = total(summed)
