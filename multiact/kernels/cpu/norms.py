"""Batch norm and layer norm on [groups, units, the rest of a unit's numbers], for one member.

Batch norm works unit by unit, so that its second pass over a unit finds it in the cache. It can
max-pool as it goes, and then neither its full output nor that output's gradient is ever stored.
"""

import math

from multiact.kernels.cpu.compiling import inlined, kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.vectors import (
    LANES,
    if_beats,
    if_greater,
    load,
    sqrt,
    store,
    total,
    zeros,
)

# The rows of `units`, which batch norm keeps from the forward pass for the backward.
MEAN, INVERSE_SPREAD = range(2)


@kernel
def batch_norm(
    y: Array,
    winners: Array,  # the place of each window's largest number
    x: Array,
    corners: Array,  # of the windows in a unit, and then the offsets within one
    window: Array,
    present: Array,  # [groups, lanes]: 1 for a sample, and 0 for a spare lane
    affine: tuple[Array, Array],
    running: tuple[Array, Array],
    kept: Array,
    settings: tuple[float, float, bool],
    first: int,
    last: int,
) -> None:
    momentum, eps, training = settings
    count = present.sum() * (x.shape[2] // LANES)
    for unit in range(first, last):
        mean, variance = running[0][unit], running[1][unit]
        if training:
            mean, variance = _moments(x, unit, present, count)
            running[0][unit] += momentum * (mean - running[0][unit])
            running[1][unit] += momentum * (variance * count / (count - 1) - running[1][unit])
        inverse_spread = 1 / math.sqrt(variance + eps)
        kept[MEAN, unit], kept[INVERSE_SPREAD, unit] = mean, inverse_spread
        centre, factor = zeros(x) + mean, zeros(x) + affine[0][unit] * inverse_spread
        shift = zeros(x) + affine[1][unit]
        for group in range(len(x)):
            source, target = x[group, unit], y[group, unit]
            for index in range(len(corners)):
                best = (load(source, corners[index]) - centre) * factor + shift
                winner = zeros(x)
                for place in range(1, len(window)):
                    value = (load(source, corners[index] + window[place]) - centre) * factor + shift
                    winner = if_beats(value, best, place, winner)
                    best = if_beats(value, best, value, best)
                store(target, index * LANES, best)
                if len(window) > 1:
                    store(winners[group, unit], index * LANES, winner)


@inlined
def _moments(x: Array, unit: int, present: Array, count: float) -> tuple[float, float]:
    """Measured from a rough mean, or a large mean would swallow the variance in float32."""
    rough = total(load(x[0, unit], x.shape[2] // LANES // 2 * LANES)) / LANES
    centre, summed, squared = zeros(x) + rough, 0.0, 0.0
    for group in range(len(x)):
        sums, squares = zeros(x), zeros(x)
        for at in range(0, x.shape[2], LANES):
            distance = load(x[group, unit], at) - centre
            sums, squares = sums + distance, squares + distance * distance
        summed += total(sums * load(present, group * LANES))
        squared += total(squares * load(present, group * LANES))
    return rough + summed / count, abs(squared / count - (summed / count) ** 2)


@kernel
def batch_norm_gradients(
    dx: Array,  # which may be `x`
    dy: Array,
    winners: Array,
    x: Array,
    corners: Array,
    window: Array,
    present: Array,
    weight: Array,
    gradients: tuple[Array, Array],
    kept: Array,
    first: int,
    last: int,
) -> None:
    """The windows must cover a unit."""
    count = present.sum() * (x.shape[2] // LANES)
    for unit in range(first, last):
        centre, inverse_spread = zeros(x) + kept[MEAN, unit], kept[INVERSE_SPREAD, unit]
        summed, weighted = 0.0, 0.0
        for group in range(len(x)):
            source, sums, products = x[group, unit], zeros(x), zeros(x)
            for index in range(len(corners)):
                gradient, chosen = (
                    load(dy[group, unit], index * LANES),
                    load(source, corners[index]),
                )
                for place in range(1, len(window)):
                    winner = load(winners[group, unit], index * LANES)
                    value = load(source, corners[index] + window[place])
                    chosen = if_greater(place, winner, chosen, value)
                sums, products = sums + gradient, products + gradient * (chosen - centre)
            summed, weighted = summed + total(sums), weighted + total(products) * inverse_spread
        gradients[0][unit], gradients[1][unit] = weighted, summed

        for group in range(len(x)):
            factor = load(present, group * LANES) * (weight[unit] * inverse_spread)
            offset, slope = factor * (summed / count), factor * (weighted * inverse_spread / count)
            source, target = x[group, unit], dx[group, unit]
            for index in range(len(corners)):
                gradient = load(dy[group, unit], index * LANES) * factor
                for place in range(len(window)):
                    at, share = corners[index] + window[place], gradient
                    if len(window) > 1:
                        miss = load(winners[group, unit], index * LANES) - place
                        share = if_greater(miss * miss, 0, 0, gradient)
                    store(target, at, share - offset - slope * (load(source, at) - centre))


@kernel
def layer_norm(
    y: Array,
    normed: Array,
    inverse_spreads: Array,
    x: Array,
    affine: tuple[Array, Array],
    eps: float,
) -> None:
    """`inverse_spreads` is [groups, the rest]."""
    groups, units, length = x.shape
    for group in range(groups):
        for at in range(0, length, LANES):
            mean, variance = zeros(x), zeros(x)
            for unit in range(units):
                mean = mean + load(x[group, unit], at)
            mean = mean / units
            for unit in range(units):
                distance = load(x[group, unit], at) - mean
                variance = variance + distance * distance
            inverse_spread = 1 / sqrt(variance / units + eps)
            store(inverse_spreads[group], at, inverse_spread)
            for unit in range(units):
                value = (load(x[group, unit], at) - mean) * inverse_spread
                store(normed[group, unit], at, value)
                store(y[group, unit], at, value * affine[0][unit] + affine[1][unit])


@kernel
def layer_norm_gradients(
    dx: Array,
    dy: Array,
    normed: Array,
    inverse_spreads: Array,
    weight: Array,
    gradients: tuple[Array, Array],
) -> None:
    groups, units, length = dy.shape
    for unit in range(units):
        sums, products = zeros(dy), zeros(dy)
        for group in range(groups):
            for at in range(0, length, LANES):
                gradient = load(dy[group, unit], at)
                sums, products = (
                    sums + gradient,
                    products + gradient * load(normed[group, unit], at),
                )
        gradients[0][unit], gradients[1][unit] = total(products), total(sums)
    for group in range(groups):
        for at in range(0, length, LANES):
            sums, products = zeros(dy), zeros(dy)
            for unit in range(units):
                gradient = load(dy[group, unit], at) * weight[unit]
                sums, products = (
                    sums + gradient,
                    products + gradient * load(normed[group, unit], at),
                )
            offset, slope, factor = sums / units, products / units, load(inverse_spreads[group], at)
            for unit in range(units):
                gradient = load(dy[group, unit], at) * weight[unit]
                corrected = gradient - offset - slope * load(normed[group, unit], at)
                store(dx[group, unit], at, corrected * factor)
