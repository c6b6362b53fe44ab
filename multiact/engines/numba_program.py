"""The lists of calls that a pass on the CPU kernels consists of, while they are put together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from multiact.engines.network import Network, Stage
from multiact.engines.numba_buffers import Buffer, Buffers
from multiact.kernels.cpu.layout import Array, aligned_zeros
from multiact.kernels.cpu.threads import Call
from multiact.kernels.cpu.vectors import LANES

# Given the gradient of a layer's output, it adds the calls that fill those of its parameters and
# inputs, and returns the latter.
Backward = Callable[[Buffer], list[Buffer | None]]


class Program:
    def __init__(self, network: Network, batch_size: int) -> None:
        self.network, self.batch_size, self.samples = network, batch_size, 0
        self.weights, self.gradients = network.weights.numpy(), network.gradients.numpy()
        self.buffers = Buffers(network.members, batch_size, self.weights.dtype)
        self.present = aligned_zeros((self.buffers.groups * LANES,), self.weights.dtype)
        self.forward: list[Call] = []
        self.backward: list[Call] = []

    def set_batch(self, batch: Tensor) -> None:
        """It has a row for each member, or one for all."""
        self.batch, samples = batch, batch.shape[1]
        if samples != self.samples:
            self.samples, self.present[:] = samples, np.arange(len(self.present)) < samples


class Job(NamedTuple):
    program: Program
    stage: Stage
    inputs: list[Buffer]
    may_overwrite: bool  # its first input, which nothing else reads
    pooled_by: Stage | None  # the max-pooling that a batch norm is to do too

    def passes_on(self, index: int = 0) -> bool:
        return self.program.network.needs_gradient[self.stage.sources[index]]

    def own(self, flat: Array, role: str, otherwise: float) -> Array:
        """A norm's parameter, as [members, units]."""
        units, start = self.stage.layer.shape[0], self.stage.offsets.get(role)
        if start is None:
            return np.full((len(flat), units), otherwise, flat.dtype)
        return flat[:, start : start + units]
