"""Dense layers whose products read bfloat16, on CPUs that multiply two such pairs at once.

Each operand is cut in half along the summed axis, and the halves are rounded into the high and low
bits of one 32-bit word. What remains is the same product with half the terms. Sums stay float32.
"""

from functools import partial

import numpy as np

from multiact.kernels.cpu import products
from multiact.kernels.cpu.compiling import kernel
from multiact.kernels.cpu.layout import Array, aligned_zeros
from multiact.kernels.cpu.linear import Linear, offsets
from multiact.kernels.cpu.threads import Call
from multiact.kernels.cpu.vectors import LANES


class PairedDense(Linear):
    def forward(self, weights: Array) -> list[Call]:
        outputs, half = len(self.filters), _half(len(self.taps))
        left, pair_left = _paired(self._matrix(weights), half)
        right, pair_right = _paired(self.x.reshape(*self.x.shape[:2], -1), half * LANES)
        bias = np.zeros((), weights.dtype)
        if self.bias_at is not None:
            bias = weights[:, None, self.bias_at : self.bias_at + outputs, None, None, None]
        product = products.bind(
            self.y,
            left,
            right,
            rows=(self.planes, offsets((outputs, half))),
            columns=(self.pixels, offsets((len(self.pixels), half * LANES))),
            terms=(self.entries[:half], self.taps[:half]),
            add=True,
            mode=products.PAIRED,
        )
        return [pair_left, pair_right, partial(np.copyto, self.y, bias), product]

    def input_gradient(self, dx: Array, dy: Array, weights: Array) -> list[Call]:
        inputs, half = len(self.taps), _half(len(self.filters))
        left, pair_left = _paired(self._matrix(weights).reshape(len(weights), 1, -1), half * inputs)
        right, pair_right = _paired(dy.reshape(*dy.shape[:2], -1), half * LANES)
        product = products.bind(
            dx,
            left,
            right,
            rows=(self.taps, self.entries),
            columns=(self.windows, offsets((len(self.pixels), half * LANES))),
            terms=(offsets((half, inputs)), self.planes[:half]),
            mode=products.PAIRED,
        )
        return [pair_left, pair_right, product]

    def _outer_product(self, gradients: Array, dy: Array, batch: Array, samples: int) -> list[Call]:
        groups = _half(dy.shape[1])
        left, pair_left = _paired(dy.reshape(len(dy), 1, -1), groups * dy[0, 0].size)
        right, pair_right = _paired(
            batch.reshape(len(batch), 1, -1), groups * batch[0, :LANES].size
        )
        right = right.reshape(len(batch), groups * LANES, -1)
        product = self._bind_outer_product(gradients, left, right, groups * LANES, products.PAIRED)
        return [pair_left, pair_right, product]

    def _matrix(self, weights: Array) -> Array:
        shape = len(weights), len(self.filters), len(self.taps)
        return weights[:, self.weight_at : self.weight_at + shape[1] * shape[2]].reshape(shape)


def _half(count: int) -> int:
    return (count + 1) // 2


def _paired(source: Array, half: int) -> tuple[Array, Call]:
    """A buffer for [members, rows, n] with each row folded at `half`, and the call to fill it."""
    words = aligned_zeros((*source.shape[:2], half), np.float32)
    members = list(zip(words.view(np.uint32), source.view(np.uint32), strict=True))
    return words, lambda: [_fold(target, bits) for target, bits in members]


@kernel
def _fold(words: Array, bits: Array) -> None:
    half, length = words.shape[1], bits.shape[1]
    rounding, high, shift = np.uint32(0x8000), np.uint32(0xFFFF0000), np.uint32(16)
    for row in range(len(words)):
        target, first, second = words[row], bits[row], bits[row, half:]
        for at in range(length - half):
            low = np.uint32(second[at] + rounding) >> shift
            target[at] = np.uint32(first[at] + rounding) & high | low
        for at in range(length - half, half):
            target[at] = np.uint32(first[at] + rounding) & high
