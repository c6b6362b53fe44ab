"""The common activations, each with its slope."""

from typing import Any

from multiact.kernels.compiling import inlined, kernel
from multiact.kernels.layout import Array
from multiact.kernels.vectors import LANES, expm1, if_greater, load, store, zeros

COMPILED = ("relu", "abs", "tanh", "sigmoid", "silu", "selu", "elu", "leaky_relu", "identity")
_RELU, _ABS, _TANH, _SIGMOID, _SILU, _SELU, _ELU, _LEAKY_RELU, _IDENTITY = range(len(COMPILED))
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@inlined
def _value_and_slope(kind: int, x: Any) -> tuple[Any, Any]:
    # Comparisons are arranged so that NaN passes through, as it does in PyTorch.
    if kind == _RELU:
        return if_greater(0, x, 0, x), if_greater(x, 0, 1, 0)
    if kind == _ABS:
        sign = if_greater(x, 0, 1, if_greater(0, x, -1, 0))
        return x * sign, sign
    if kind == _TANH:
        grown = expm1(x + x)
        value = grown / (grown + 2)
        return value, 1 - value * value
    if kind in (_SIGMOID, _SILU):
        value = 1 / (expm1(0 - x) + 2)
        slope = value * (1 - value)
        return (value, slope) if kind == _SIGMOID else (x * value, value + x * slope)
    if kind in (_SELU, _ELU):
        scale = _SELU_SCALE if kind == _SELU else 1.0
        depth = _SELU_SCALE * _SELU_ALPHA if kind == _SELU else 1.0
        below = expm1(x) * depth
        return if_greater(x, 0, x * scale, below), if_greater(x, 0, scale, below + depth)
    slope = if_greater(x, 0, 1, 0.01 if kind == _LEAKY_RELU else 1.0)
    return x * slope, slope


@kernel
def activate(y: Array, x: Array, kinds: Array, shares: Array, first_unit: int) -> None:
    """Write the mixture to `y`, and its slope over `x`. Both are [members, groups, units, rest].

    `shares` is [members, kinds, the units of all sites].
    """
    members, groups, units, length = x.shape
    for member in range(members):
        for group in range(groups):
            for unit in range(units):
                start = ((member * groups + group) * units + unit) * length
                mixture = shares[member, :, first_unit + unit]
                sole = -1
                for index in range(len(kinds)):
                    if mixture[index] == 1:
                        sole = kinds[index]
                for offset in range(start, start + length, LANES):
                    if sole >= 0:
                        value, slope = _value_and_slope(sole, load(x, offset))
                    else:
                        value, slope = _blend(kinds, mixture, load(x, offset), zeros(x))
                    store(y, offset, value)
                    store(x, offset, slope)


@inlined
def _blend(kinds: Array, mixture: Array, x: Any, zero: Any) -> tuple[Any, Any]:
    value = slope = zero
    for index in range(len(kinds)):
        if mixture[index] > 0:
            its_value, its_slope = _value_and_slope(kinds[index], x)
            value, slope = value + its_value * mixture[index], slope + its_slope * mixture[index]
    return value, slope


@kernel
def apply_slope(gradient: Array, slope: Array) -> None:
    for offset in range(0, gradient.size, LANES):
        store(gradient, offset, load(gradient, offset) * load(slope, offset))
