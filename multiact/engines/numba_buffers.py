"""The buffers of the CPU kernels: [members, groups, channels, height, width, 16 lanes]."""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from multiact.kernels.cpu.layout import Array, aligned_zeros, from_lanes, to_lanes
from multiact.kernels.cpu.vectors import LANES
from multiact.models.layer_lists import Shape


@dataclass(eq=False)
class Memory:
    array: Array
    readers: int = 1  # how many layers have yet to read it as their gradient


class Buffer:
    """Activations or their gradients."""

    def __init__(self, memory: Memory, shape: Shape) -> None:
        self.memory, self.shape = memory, shape
        image = shape if len(shape) == 3 else (shape[0], 1, prod(shape[1:]))
        self.array = memory.array.reshape(*memory.array.shape[:2], *image, LANES)
        self.features = self.array.reshape(*self.array.shape[:2], -1, LANES)
        self.units = self.array.reshape(*self.array.shape[:3], -1)
        self.planes = self.array.reshape(-1, *self.array.shape[3:])

    def write(self, batch: Tensor, is_gradient: bool = False) -> None:
        """Spare lanes repeat a sample, as zeros could become NaN. Their gradient is 0."""
        rows = batch.expand(len(self.array), *batch.shape[1:]).contiguous().numpy()
        to_lanes(self.features, rows.reshape(*rows.shape[:2], -1), not is_gradient)

    def read(self, samples: int) -> Tensor:
        members, groups, features, _ = self.features.shape
        rows = np.empty((members, groups * LANES, features), self.array.dtype)
        from_lanes(rows, self.features)
        return torch.from_numpy(rows.reshape(*rows.shape[:2], *self.shape)[:, :samples])


class Buffers:
    """Hands out buffers. A gradient's is used again once it has been read, while it is cached."""

    def __init__(self, members: int, batch_size: int, dtype: DTypeLike) -> None:
        self.members, self.groups, self.dtype = members, ceil(batch_size / LANES), dtype
        self.free: dict[int, list[Memory]] = defaultdict(list)

    def new(self, shape: Shape, members: int | None = None) -> Buffer:
        size = members or self.members, self.groups, prod(shape) * LANES
        return Buffer(Memory(aligned_zeros(size, self.dtype)), shape)

    def used(self, shape: Shape) -> Buffer:
        """It may hold anything."""
        if not self.free[prod(shape)]:
            return self.new(shape)
        memory = self.free[prod(shape)].pop()
        memory.readers = 1
        return Buffer(memory, shape)

    def release(self, buffer: Buffer) -> None:
        buffer.memory.readers -= 1
        if not buffer.memory.readers:
            self.free[prod(buffer.shape)].append(buffer.memory)

    @staticmethod
    def shared(buffer: Buffer, shape: Shape | None = None) -> Buffer:
        buffer.memory.readers += 1
        return Buffer(buffer.memory, shape or buffer.shape)
