"""Pooling over windows that do not overlap, on [planes, height, width, 16 lanes]."""

import numpy as np

from multiact.kernels.cpu.compiling import inlined, kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.vectors import LANES, if_beats, if_greater, load, store, zeros


@inlined
def _corner(x: Array, plane: int, row: int, column: int, size: int) -> int:
    return int(((plane * x.shape[1] + row * size) * x.shape[2] + column * size) * LANES)


def window_offsets(x: Array, size: int) -> Array:
    return np.ravel(np.add.outer(np.arange(size) * x.shape[2], np.arange(size)) * LANES)


@kernel
def pool(
    y: Array, winners: Array, x: Array, ranks: Array, window: Array, size: int, largest: bool
) -> None:
    """The mean, or the number with the first largest rank, whose place then goes to `winners`."""
    target = 0
    for plane in range(y.shape[0]):
        for row in range(y.shape[1]):
            for column in range(y.shape[2]):
                corner = _corner(x, plane, row, column, size)
                result, best, winner = load(x, corner), load(ranks, corner), zeros(x)
                for place in range(1, len(window)):
                    value = load(x, corner + window[place])
                    if largest:
                        rank = load(ranks, corner + window[place])
                        winner = if_beats(rank, best, place, winner)
                        result = if_beats(rank, best, value, result)
                        best = if_beats(rank, best, rank, best)
                    else:
                        result = result + value
                if largest:
                    store(winners, target, winner)
                store(y, target, result if largest else result * (1 / len(window)))
                target += LANES


@kernel
def plane_means(y: Array, x: Array) -> None:
    pixels = x.shape[1] * x.shape[2]
    for plane in range(len(x)):
        summed = zeros(x)
        for pixel in range(plane * pixels, (plane + 1) * pixels):
            summed = summed + load(x, pixel * LANES)
        store(y, plane * LANES, summed / pixels)


@kernel
def spread_over_planes(dx: Array, dy: Array) -> None:
    pixels = dx.shape[1] * dx.shape[2]
    for plane in range(len(dx)):
        share = load(dy, plane * LANES) / pixels
        for pixel in range(plane * pixels, (plane + 1) * pixels):
            store(dx, pixel * LANES, share)


@kernel
def unpool(dx: Array, winners: Array, dy: Array, window: Array, size: int, largest: bool) -> None:
    source = 0
    for plane in range(dy.shape[0]):
        for row in range(dy.shape[1]):
            for column in range(dy.shape[2]):
                corner = _corner(dx, plane, row, column, size)
                gradient = load(dy, source)
                for place in range(len(window)):
                    if largest:
                        miss = load(winners, source) - place
                        share = if_greater(miss * miss, 0, 0, gradient)
                    else:
                        share = gradient * (1 / len(window))
                    store(dx, corner + window[place], share)
                source += LANES
