"""Between PyTorch's [members, samples, features] and [members, groups, features, 16 lanes]."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from multiact.kernels.cpu.compiling import kernel
from multiact.kernels.cpu.vectors import LANES, transpose

Array = NDArray[Any]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(prod(shape) + LANES, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + prod(shape)].reshape(shape)


@kernel
def to_lanes(lanes: Array, batch: Array, repeats: bool) -> None:
    """Lanes beyond the batch are zeroed, or get its last sample if it `repeats`."""
    (members, samples, pitch), features = batch.shape, lanes.shape[2]
    for member in range(members):
        for group in range(lanes.shape[1]):
            first = group * LANES
            done = features - features % LANES if first + LANES <= samples else 0
            for feature in range(0, done, LANES):
                start, origin = (group * features + feature) * LANES, first * pitch + feature
                transpose(lanes[member], start, LANES, batch[member], origin, pitch)
            present = max(0, min(LANES, samples - first))
            for feature in range(done, features):
                for lane in range(present):
                    lanes[member, group, feature, lane] = batch[member, first + lane, feature]
                spare = batch[member, samples - 1, feature] if repeats else 0
                for lane in range(present, LANES):
                    lanes[member, group, feature, lane] = spare


@kernel
def from_lanes(batch: Array, lanes: Array) -> None:
    """`batch` has a row for every lane, and may have spare features."""
    members, groups, features, _ = lanes.shape
    pitch, done = batch.shape[2], features - features % LANES
    for member in range(members):
        for group in range(groups):
            first = group * LANES
            for feature in range(0, done, LANES):
                start, origin = first * pitch + feature, (group * features + feature) * LANES
                transpose(batch[member], start, pitch, lanes[member], origin, LANES)
            for feature in range(done, features):
                for lane in range(LANES):
                    batch[member, first + lane, feature] = lanes[member, group, feature, lane]
