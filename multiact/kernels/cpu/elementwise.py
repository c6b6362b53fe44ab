"""Sums, products and dropout masks. An output may be one of the operands."""

from typing import Any

from numba.extending import register_jitable

from multiact.kernels.cpu.compiling import kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.vectors import LANES, load, store
from multiact.nn import randomness
from multiact.nn.randomness import RANGE, key_of_pass, random_bits

for _function in (randomness.scrambled, random_bits, key_of_pass):
    register_jitable(forceinline=True, _nrt=False)(_function)


@kernel
def add(out: Array, a: Array, b: Array) -> None:
    for at in range(0, out.size, LANES):
        store(out, at, load(a, at) + load(b, at))


@kernel
def multiply(out: Array, a: Array, b: Array) -> None:
    for at in range(0, out.size, LANES):
        store(out, at, load(a, at) * load(b, at))


@kernel
def dropout_mask(mask: Array, keys: Array, pass_number: Any, rate: float) -> None:
    """Fill [members, groups, features, lanes] with the factors that `dropped` applies."""
    members, groups, features, _ = mask.shape
    threshold, factor = int(rate * RANGE), 1 / (1 - rate)
    for member in range(members):
        key = key_of_pass(keys[member], pass_number)
        for group in range(groups):
            flat = mask[member, group].reshape(features * LANES)
            for at in range(features * LANES):
                element = (group * LANES + (at & (LANES - 1))) * features + at // LANES
                flat[at] = factor if random_bits(key, element) >= threshold else 0
