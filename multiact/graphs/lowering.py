"""PyTorch's basic elementwise operators, spelt in the graph's operations.

Each entry takes its operator's arguments, with nodes for tensors and numbers. Composite operators,
and all derivatives, reach this table through PyTorch's own decompositions.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

from multiact.graphs.nodes import TRANSCENDENTAL, Node, Operand, as_node, where

_LARGEST_MULTIPLIED_POWER = 16


def _equal(a: Node, b: Operand) -> Node:
    return Node("equal", a, b)


def _not(a: Node) -> Node:
    return where(a, 0, 1)


def _and(a: Node, b: Node) -> Node:
    return where(a, _truth(b), 0)


def _or(a: Node, b: Node) -> Node:
    return where(a, 1, _truth(b))


def _truth(a: Node) -> Node:
    return where(a, 1, 0)


def _is_nan(a: Node) -> Node:
    return _not(_equal(a, a))


def _sign(x: Node) -> Node:
    return where(x > 0, 1, where(x < 0, -1, 0))


def _maximum(a: Node, b: Node) -> Node:
    return where(_or(a < b, _is_nan(b)), b, a)


def _minimum(a: Node, b: Node) -> Node:
    return where(_or(a > b, _is_nan(b)), b, a)


def _clamp(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    raised = x if min is None else _maximum(x, min)
    return raised if max is None else _minimum(raised, max)


def _floor(x: Node) -> Node:
    return Node("floor", x)


def _truncated(x: Node) -> Node:
    return _sign(x) * _floor(abs(x))


def _rounded(x: Node) -> Node:
    """Halves go to the even neighbour."""
    below = _floor(x)
    rest, is_odd = x - below, below - 2 * _floor(below * 0.5)
    return below + where(_equal(rest, 0.5), is_odd, rest > 0.5)


def _divided(a: Node, b: Node, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return a / b
    return _floor(a / b) if rounding_mode == "floor" else _truncated(a / b)


def _power(base: Node, exponent: Node) -> Node:
    power = exponent.number
    if power is None or abs(power) > _LARGEST_MULTIPLIED_POWER:
        return Node("pow", base, exponent)
    if power == 0:
        return as_node(1)
    if power < 0 and (2 * power).is_integer():
        return 1 / _power(base, as_node(-power))
    if power == 0.5:
        return Node("sqrt", Node("add", base, 0))  # adding turns −0 into 0, as pow does
    if (2 * power).is_integer():
        return base * _power(base, as_node(power - 1))
    return Node("pow", base, exponent)


# The hyperbolic functions start from exp(|x| / 2), since exp(x) overflows before they do.
def _sinh(x: Node) -> Node:
    less_one = Node("expm1", abs(x) * 0.5)
    root = less_one + 1
    return _sign(x) * 0.5 * (less_one + 1 / (1 + 1 / less_one)) * (root + 1 / root)


def _cosh(x: Node) -> Node:
    root = Node("exp", abs(x) * 0.5)
    return 0.5 * root * root + 0.5 / (root * root)


def _asinh(x: Node) -> Node:
    size, square = abs(x), x * x
    moderate = Node("log1p", size + square / (1 + Node("sqrt", 1 + square)))
    return _sign(x) * where(size > 1e9, Node("log", size) + math.log(2), moderate)


LOWERINGS: dict[str, Callable[..., Node]] = {
    **{name: partial(Node, name) for name in (*TRANSCENDENTAL, "abs", "sqrt", "floor")},
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": operator.mul,
    "div": _divided,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "rsqrt": lambda x: 1 / Node("sqrt", x),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": _equal,
    "ne": lambda a, b: _not(_equal(a, b)),
    "isnan": _is_nan,
    **dict.fromkeys(("logical_and", "bitwise_and", "and"), _and),
    **dict.fromkeys(("logical_or", "bitwise_or", "or"), _or),
    **dict.fromkeys(("logical_not", "bitwise_not"), _not),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "fill": lambda _, value: value,
    "sign": _sign,
    "sgn": _sign,
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "ceil": lambda x: -_floor(-x),
    "trunc": _truncated,
    "round": _rounded,
    "remainder": lambda a, b: a - b * _floor(a / b),
    "fmod": lambda a, b: a - b * _truncated(a / b),
    "exp2": lambda x: Node("pow", 2, x),
    "log2": lambda x: Node("log", x) * (1 / math.log(2)),
    "log10": lambda x: Node("log", x) * (1 / math.log(10)),
    "tan": lambda x: Node("sin", x) / Node("cos", x),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "erfc": lambda x: 1 - Node("erf", x),
    # PyTorch has no decomposition of these two derivatives, which are the same function.
    **dict.fromkeys(
        ("softshrink_backward", "hardshrink_backward"),
        lambda gradient, x, limit: where(abs(x) <= limit, 0, gradient),
    ),
}
