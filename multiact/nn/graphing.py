"""Whether an activation can be trusted to its graph, and so to the kernels."""

from functools import cache

from torch import nn

from multiact.graphs.checking import check_against
from multiact.graphs.nodes import Graph
from multiact.graphs.tracing import Untraceable, trace
from multiact.nn.functions import Function, built
from multiact.nn.randomness import seeded
from multiact.spec.activation import Activation

_PLAIN_VALUES = (bool, int, float, str, type(None))


def graph_of(activation: Activation, shape: tuple[int, ...]) -> Graph:
    """For samples of `shape`, units first. Raises Untraceable, with the reason."""
    found = _graph_or_reason(activation, shape if activation.is_imported else None)
    if isinstance(found, str):
        raise Untraceable(found)
    return found


@cache
def _graph_or_reason(activation: Activation, shape: tuple[int, ...] | None) -> Graph | str:
    """With no `shape`, the activation is known to treat each element alone."""
    try:
        with seeded(0):
            if shape is None:
                return trace(_in_float64(activation, (1,)), axes=2)
            return _checked_graph(activation, shape)
    except Untraceable as reason:
        return str(reason)
    except Exception as error:
        return f"cannot be traced ({type(error).__name__}: {str(error).partition(chr(10))[0]})"


def _checked_graph(activation: Activation, shape: tuple[int, ...]) -> Graph:
    one_unit = _in_float64(activation, (1,) * len(shape))
    before = python_state(one_unit)
    graph = trace(one_unit, len(shape) + 1)
    if python_state(one_unit) != before:
        raise Untraceable("keeps state")
    if isinstance(one_unit, nn.Module):
        one_unit.eval()
    if trace(one_unit, len(shape) + 1) != graph:
        raise Untraceable("is another function in evaluation, or at each call")
    # Each is built anew, so that a constant that the constructor draws at random shows.
    for training in (True, False):
        whole = _in_float64(activation, shape)
        check_against(
            graph, whole.train(training) if isinstance(whole, nn.Module) else whole, shape
        )
    return graph


def _in_float64(activation: Activation, shape: tuple[int, ...]) -> Function:
    function = built(activation, shape).function
    return function.double() if isinstance(function, nn.Module) else function


def python_state(function: Function) -> list[object]:
    """What a counter of steps could be kept in: attributes, a closure or global variables."""
    owners = list(function.modules()) if isinstance(function, nn.Module) else [function]
    values: list[object] = []
    scopes: dict[int, dict[str, object]] = {}
    for owner in owners:
        code = getattr(owner, "forward", None) or getattr(owner, "func", owner)
        values += getattr(owner, "__dict__", {}).values()
        values += getattr(owner, "_buffers", {}).values()
        scope = getattr(code, "__globals__", {})
        scopes[id(scope)] = scope
        values += (cell.cell_contents for cell in getattr(code, "__closure__", None) or ())
    for scope in scopes.values():
        values += (value for name, value in scope.items() if not name.startswith("__"))
    return [_snapshot(value) for value in values]


def _snapshot(value: object) -> object:
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [item if isinstance(item, _PLAIN_VALUES) else id(item) for item in items]
    return value if isinstance(value, _PLAIN_VALUES) else id(value)
