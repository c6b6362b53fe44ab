"""Runs a packed network on the CPU kernels.

All buffers are made once, and each layer becomes a few calls bound to them, so that a pass is a
short list of calls with no allocation: the CPU's counterpart of a CUDA graph.
"""

from collections import Counter
from functools import partial
from typing import cast

from torch import Tensor

from multiact.engines import layers, numba_layers
from multiact.engines.backend import by_member
from multiact.engines.network import Network, Stage
from multiact.engines.numba_buffers import Buffer, Buffers
from multiact.engines.numba_products import is_product
from multiact.engines.numba_program import Backward, Job, Program
from multiact.kernels.cpu import elementwise, optimizers
from multiact.kernels.cpu.threads import set_threads
from multiact.training.optimizers import OPTIMIZERS, Optimizer


class NumbaBackend:
    def __init__(
        self, network: Network, batch_size: int, shared_inputs: bool, threads: int = 1
    ) -> None:
        set_threads(threads)
        self.network, self.program = network, Program(network, batch_size)
        self.readers = Counter(source for stage in network.stages for source in stage.sources)
        first = network.sole_reader_of_inputs()
        self.needs_lanes = first is None or first.background is None
        # Only a product can read one batch for all members.
        rows = 1 if shared_inputs and first and is_product(first) else None
        self.inputs = self.program.buffers.new(network.input_shape, rows)
        backwards = self._bind_forward()
        self._bind_backward(backwards)

    def forward(self, inputs: Tensor, sources: Tensor) -> Tensor:
        self.program.set_batch(by_member(inputs, sources))
        if self.needs_lanes:
            self.inputs.write(self.program.batch)
        for call in self.program.forward:
            call()
        return self.outputs.read(inputs.shape[1])

    def backward(self, output_gradient: Tensor) -> None:
        self.output_gradient.write(output_gradient, is_gradient=True)
        for call in self.program.backward:
            call()

    def update(self, optimizer: Optimizer, coefficients: Tensor, moments: Tensor) -> None:
        optimizers.update(
            OPTIMIZERS.index(optimizer),
            coefficients.numpy(),
            self.program.weights,
            self.program.gradients,
            moments.numpy(),
            self.network.first_learnt,
        )

    def _bind_forward(self) -> list[Backward]:
        values, stages = [self.inputs], self.network.stages
        backwards: list[Backward] = []
        is_private = [False]  # whether the one layer that reads a value may overwrite it
        pooled = None
        for position, stage in enumerate(stages, 1):
            inputs = [values[source] for source in stage.sources]
            may_overwrite = is_private[stage.sources[0]]
            if stage is pooled:  # the batch norm before it has done its work
                output, backward = inputs[0], cast(Backward, lambda dy: [Buffers.shared(dy)])
            else:
                pooled = self._pooling_after_batch_norm(position)
                job = Job(self.program, stage, inputs, may_overwrite, pooled)
                output, backward = numba_layers.bound(job)
            is_a_view = any(output.memory is each.memory for each in inputs)
            is_private.append(self.readers[position] == 1 and (may_overwrite or not is_a_view))
            values.append(output)
            backwards.append(backward)
        self.outputs = values[-1]
        return backwards

    def _bind_backward(self, backwards: list[Backward]) -> None:
        buffers, stages = self.program.buffers, self.network.stages
        self.output_gradient = buffers.new(self.outputs.shape)
        gradients = {len(stages): self.output_gradient}
        for position in range(len(stages), 0, -1):
            if not self.network.needs_gradient[position]:
                continue
            dy = gradients.pop(position)
            found = backwards[position - 1](dy)
            buffers.release(dy)
            for source, gradient in zip(stages[position - 1].sources, found, strict=True):
                if gradient is not None:
                    earlier = gradients.get(source)
                    gradients[source] = self._sum(earlier, gradient) if earlier else gradient

    def _sum(self, first: Buffer, second: Buffer) -> Buffer:
        buffers = self.program.buffers
        buffers.release(first)
        buffers.release(second)
        total = buffers.used(first.shape)  # one of the two, unless others have yet to read them
        self.program.backward.append(
            partial(elementwise.add, total.array, first.array, second.array)
        )
        return total

    def _pooling_after_batch_norm(self, position: int) -> Stage | None:
        """If the two can be one pass."""
        stages = self.network.stages
        norm, following = stages[position - 1].layer, stages[min(position, len(stages) - 1)]
        pooling = following.layer
        if not (isinstance(norm, layers.BatchNorm) and isinstance(pooling, layers.Pooling)):
            return None
        is_sole_reader = following.sources == [position] and self.readers[position] == 1
        covers_all = not any(side % pooling.size for side in norm.shape[1:])
        is_plain_maximum = pooling.largest and not following.ranked_by
        return following if is_sole_reader and covers_all and is_plain_maximum else None
