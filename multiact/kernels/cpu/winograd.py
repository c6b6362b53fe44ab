"""3×3 convolutions by Winograd's method, F(4×4, 3×3), as Lavin and Gray describe it.

A patch of 6×6 inputs and the filters are each transformed. A 4×4 patch of outputs then takes 36
multiplications for a pair of channels, where the direct way takes 144. With samples in the lanes,
the transforms are plain vector arithmetic, and the 36 places are members of the one matrix product.
"""

from functools import partial
from math import ceil
from typing import Any

import numpy as np

from multiact.kernels.cpu import products
from multiact.kernels.cpu.compiling import kernel
from multiact.kernels.cpu.layout import Array, aligned_zeros
from multiact.kernels.cpu.linear import bias_gradient, offsets
from multiact.kernels.cpu.threads import Call, threads_for, together
from multiact.kernels.cpu.vectors import LANES, prefetch
from multiact.kernels.cpu.winograd_transforms import (
    OF_FILTERS,
    PLACES,
    SIDE,
    transform_gradients,
    transform_inputs,
    transform_outputs,
)

_PATCHES_AT_ONCE = 4  # whose transforms stay in the cache
_multiply, _multiply_and_sum_lanes = (
    products.KERNELS[m] for m in (products.SPREAD, products.LANE_SUM)
)


def pays_off(channels: int, filters: int, height: int, width: int) -> bool:
    """With few channels the transforms dominate, and with many the filters leave the cache."""
    patches = ceil(height / SIDE) * ceil(width / SIDE)
    saves_enough = PLACES * patches < 0.6 * 9 * height * width
    return saves_enough and min(channels, filters) >= 8 and max(channels, filters) <= 256


class Winograd:
    """`y` is the convolution of `x`, both [members, groups, channels, height, width, lanes]."""

    def __init__(
        self, x: Array, y: Array, weight_at: int, bias_at: int | None, padding: int
    ) -> None:
        self.x, self.y, self.weight_at, self.bias_at, self.padding = (
            x,
            y,
            weight_at,
            bias_at,
            padding,
        )
        self.filters, self.channels = y.shape[2], x.shape[2]
        self.transform = np.kron(OF_FILTERS, OF_FILTERS).astype(x.dtype)
        self.transformed = _scratch("filters", (PLACES, self.filters * self.channels), x.dtype)

    def forward(self, weights: Array) -> list[Call]:
        biases = np.zeros((len(weights), self.filters), weights.dtype)
        if self.bias_at is not None:
            biases = weights[:, self.bias_at : self.bias_at + self.filters]
        strides = self.channels, 1
        return self._convolution(
            self.y, self.x, weights, biases, self.transform, strides, self.padding
        )

    def input_gradient(self, dx: Array, dy: Array, weights: Array) -> list[Call]:
        """The convolution of `dy` with the filters flipped, and their two channels swapped."""
        biases, flipped = (
            np.zeros((len(weights), self.channels), dx.dtype),
            self.transform[:, ::-1].copy(),
        )
        return self._convolution(
            dx, dy, weights, biases, flipped, (1, self.channels), 2 - self.padding
        )

    def weight_gradient(self, gradients: Array, dy: Array, samples: int) -> list[Call]:
        patches = _patches(dy)
        # Many channels make many sums over lanes, which are then shared by more patches.
        count = min(len(patches), max(8, min(32, self.channels // 2)))
        left, right = (
            _places(f"sum {role}", n, count, dy.dtype)
            for role, n in enumerate((self.filters, self.channels))
        )
        summed = _scratch("sums", self.transformed.shape, dy.dtype)
        tables = products.tables(
            rows=(offsets((self.filters, self.channels)), offsets((self.filters, _pitch(count)))),
            columns=(np.arange(self.channels), offsets((self.channels, _pitch(count)))),
            terms=(offsets((count, LANES)),) * 2,
        )
        calls: list[Call] = []
        for member, taps in enumerate(self._taps(gradients)):
            x, spare = (
                self.x[member % len(self.x)],
                _scratch("sum patch", (PLACES * LANES,), dy.dtype),
            )
            operands = summed, dy[member], x, patches, self.padding, left, right, spare, tables
            calls += [
                partial(_weight_gradient, *operands),
                partial(np.matmul, summed.T, self.transform, taps),
            ]
        return calls + bias_gradient(gradients, self.bias_at, dy)

    def _convolution(
        self,
        y: Array,
        x: Array,
        weights: Array,
        biases: Array,
        transform: Array,
        strides: tuple[int, int],
        padding: int,
    ) -> list[Call]:
        filters, channels, patches = y.shape[2], x.shape[2], _patches(y)
        count = _PATCHES_AT_ONCE
        tables = products.tables(
            rows=(offsets((filters, _pitch(count))), offsets((filters, strides[0]))),
            columns=(offsets((count, LANES)),) * 2,
            terms=(offsets((channels, strides[1])), offsets((channels, _pitch(count)))),
        )
        shares = np.array_split(patches, threads_for(y[0].size * channels * 9 // 2))
        scratches = [
            (
                _places(f"in {n}", channels, count, x.dtype),
                _places(f"out {n}", filters, count, x.dtype),
                _scratch(f"patch {n}", (PLACES * LANES,), x.dtype),
            )
            for n in range(len(shares))
        ]
        calls: list[Call] = []
        for member, taps in enumerate(self._taps(weights)):
            operands = (
                y[member],
                x[member % len(x)],
                self.transformed,
                biases[member],
                padding,
                tables,
            )
            calls.append(partial(np.matmul, transform, taps.T, self.transformed))
            calls.append(
                together(
                    [
                        partial(_convolve, *operands, share, *scratch)
                        for share, scratch in zip(shares, scratches, strict=True)
                    ]
                )
            )
        return calls

    def _taps(self, flat: Array) -> list[Array]:
        """Each member's filters, as [filters × channels, 9]."""
        length = self.filters * self.channels * 9
        return [row[self.weight_at : self.weight_at + length].reshape(-1, 9) for row in flat]


def _patches(y: Array) -> Array:
    """(group, top, left) of each."""
    _, groups, _, height, width, _ = y.shape
    return np.ascontiguousarray(np.mgrid[:groups, :height:SIDE, :width:SIDE].reshape(3, -1).T)


def _pitch(count: int) -> int:
    """Of a channel's patches. An odd number of cache lines spreads them over the cache."""
    return (count | 1) * LANES


def _places(role: str, channels: int, count: int, dtype: Any) -> Array:
    """[places, channels × patches × lanes]"""
    return _scratch(role, (PLACES, (channels * _pitch(count) // LANES | 1) * LANES), dtype)


_scratches: dict[tuple[str, Any], Array] = {}


def _scratch(role: str, shape: tuple[int, ...], dtype: Any) -> Array:
    """All layers share one buffer for each role, which then stays in the cache."""
    size = int(np.prod(shape))
    if len(_scratches.get((role, dtype), ())) < size:
        _scratches[role, dtype] = aligned_zeros((size,), dtype)
    return _scratches[role, dtype][:size].reshape(shape)


@kernel
def _convolve(
    y: Array,
    x: Array,
    filters: Array,
    bias: Array,
    padding: int,
    tables: products.Tables,
    patches: Array,
    inputs: Array,
    outputs: Array,
    spare: Array,
) -> None:
    rows, columns, terms, tiles = tables
    for first in range(0, len(patches), len(columns)):
        some = patches[first : first + len(columns)]
        transform_inputs(inputs, x, some, padding, (len(columns) | 1) * LANES, spare)
        coming = patches[first + len(columns) : first + 2 * len(columns)]
        for place in range(PLACES):
            _fetch(y, some, place, SIDE)
            _fetch(x, coming, place, SIDE + 1)
            one = slice(place, place + 1)
            _multiply(
                outputs[one],
                filters[one],
                inputs[one],
                rows,
                columns,
                terms,
                tiles,
                len(terms),
                False,
            )
        transform_outputs(y, outputs, some, bias, (len(columns) | 1) * LANES, spare)


@kernel
def _weight_gradient(
    summed: Array,
    dy: Array,
    x: Array,
    patches: Array,
    padding: int,
    left: Array,
    right: Array,
    spare: Array,
    tables: products.Tables,
) -> None:
    rows, columns, terms, tiles = tables
    for first in range(0, len(patches), len(terms)):
        some = patches[first : first + len(terms)]
        transform_gradients(left, dy, some, (len(terms) | 1) * LANES, spare)
        transform_inputs(right, x, some, padding, (len(terms) | 1) * LANES, spare)
        coming, own = patches[first + len(terms) : first + 2 * len(terms)], terms[: len(some)]
        for place in range(PLACES):
            _fetch(dy, coming, place, SIDE)
            _fetch(x, coming, place, SIDE + 1)
            one = slice(place, place + 1)
            _multiply_and_sum_lanes(
                summed[one], left[one], right[one], rows, columns, own, tiles, len(own), first > 0
            )


@kernel
def _fetch(images: Array, patches: Array, part: int, rows: int) -> None:
    """One of PLACES parts of what a transform will touch, so that memory works beside a product."""
    _, channels, height, width, _ = images.shape
    pairs = channels * len(patches)
    for pair in range(part * pairs // PLACES, (part + 1) * pairs // PLACES):
        channel, index = divmod(pair, len(patches))
        plane, top, left = images[patches[index, 0], channel], patches[index, 1], patches[index, 2]
        for row in range(top, min(top + rows, height)):
            for column in range(SIDE):
                prefetch(plane, (row * width + left + column) * LANES)
