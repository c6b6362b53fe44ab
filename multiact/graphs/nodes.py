"""Expressions over a small set of elementwise operations. Nothing here knows of a device.

All values are real numbers: a comparison gives 1 or 0, and `where` asks whether its first operand
is not 0. A device supports every activation once it has code for each of OPERATIONS.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

TRANSCENDENTAL = (
    *("exp", "expm1", "log", "log1p", "pow"),
    *("sin", "cos", "atan", "tanh", "sigmoid", "erf"),
)
OPERATIONS = (
    *("add", "sub", "mul", "div", "abs", "sqrt", "floor"),
    *("less", "less_equal", "equal", "where"),
    *TRANSCENDENTAL,
)
Value = TypeVar("Value")


class Node:
    """An operation on other nodes, a `constant` or a `variable`.

    Nodes that are spelt alike have the same `key`, so a repeated part is computed once.
    """

    def __init__(self, operation: str, *operands: "Operand", leaf: float | str = "") -> None:
        self.operation, self.leaf = operation, leaf
        self.operands = tuple(map(as_node, operands))
        spelling = repr((operation, leaf, [operand.key for operand in self.operands]))
        self.key: str = hashlib.sha256(spelling.encode()).hexdigest()[:24]

    @property
    def number(self) -> float | None:
        """The value of a constant."""
        return self.leaf if isinstance(self.leaf, float) else None

    def __add__(self, other: "Operand") -> "Node":
        other = as_node(other)
        if self.number == 0:
            return other
        return self if other.number == 0 else Node("add", self, other)

    def __mul__(self, other: "Operand") -> "Node":
        other = as_node(other)
        if self.number == 1:
            return other
        return self if other.number == 1 else Node("mul", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return Node("sub", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return self if as_node(other).number == 1 else Node("div", self, other)

    def __radd__(self, other: float) -> "Node":
        return as_node(other) + self

    def __rmul__(self, other: float) -> "Node":
        return as_node(other) * self

    def __rsub__(self, other: float) -> "Node":
        return as_node(other) - self

    def __rtruediv__(self, other: float) -> "Node":
        return as_node(other) / self

    def __neg__(self) -> "Node":
        return self * -1

    def __abs__(self) -> "Node":
        return Node("abs", self)

    def __lt__(self, other: "Operand") -> "Node":
        return Node("less", self, other)

    def __le__(self, other: "Operand") -> "Node":
        return Node("less_equal", self, other)

    def __gt__(self, other: "Operand") -> "Node":
        return Node("less", other, self)

    def __ge__(self, other: "Operand") -> "Node":
        return Node("less_equal", other, self)


Operand = Node | float


def as_node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else Node("constant", leaf=float(operand))


def variable(name: str) -> Node:
    return Node("variable", leaf=name)


def where(condition: Node, then: Operand, otherwise: Operand) -> Node:
    if condition.number is not None:
        return as_node(then if condition.number else otherwise)
    return Node("where", condition, then, otherwise)


def in_order(results: Iterable[Node]) -> list[Node]:
    """Every node that the results need, once, and after its operands."""
    ordered: dict[str, Node] = {}
    waiting = list(results)
    while waiting:
        missing = [operand for operand in waiting[-1].operands if operand.key not in ordered]
        if missing:
            waiting += missing
        else:
            node = waiting.pop()
            ordered.setdefault(node.key, node)
    return list(ordered.values())


def evaluate(
    results: Sequence[Node],
    variables: Mapping[str, Value],
    constant: Callable[[float], Value],
    apply: Callable[..., Value],
) -> list[Value]:
    """Work the results out with `apply(operation, *operands)`, which may compute or write code."""
    values: dict[str, Value] = {}
    for node in in_order(results):
        if node.operands:
            values[node.key] = apply(node.operation, *(values[each.key] for each in node.operands))
        elif isinstance(node.leaf, str):
            values[node.key] = variables[node.leaf]
        else:
            values[node.key] = constant(node.leaf)
    return [values[result.key] for result in results]


@dataclass(frozen=True, eq=False)
class Graph:
    """An activation and its derivatives, in the variables `x` and `p0`, `p1`, ...

    Each `p` is one learnt number of a unit. `parameters` says where the activation keeps them: the
    name of each of its parameters, with the count of numbers that it holds for one unit.
    """

    value: Node
    slope: Node
    partials: tuple[Node, ...] = ()  # the derivative by each `p`
    parameters: tuple[tuple[str, int], ...] = ()

    @property
    def results(self) -> list[Node]:
        return [self.value, self.slope, *self.partials]

    @property
    def variables(self) -> list[str]:
        return ["x", *(f"p{index}" for index in range(len(self.partials)))]

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr([node.key for node in self.results]).encode()).hexdigest()[:16]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.key == other.key
