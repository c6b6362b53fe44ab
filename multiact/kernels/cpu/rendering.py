"""Compiling a graph to a vector function. It is quick, so nothing is kept on disk."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from multiact.graphs.nodes import TRANSCENDENTAL, Graph, evaluate, in_order
from multiact.kernels.cpu import transcendentals
from multiact.kernels.cpu.compiling import intrinsic
from multiact.kernels.cpu.lanes import Lanes
from multiact.kernels.cpu.machine_code import MachineCode, compiled
from multiact.kernels.cpu.vectors import LANES, emit_load, emit_splat, emit_store


def _comparison(symbol: str) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: a.like(0).where(a.compared(symbol, b), 1)


_EMITTERS: dict[str, Callable[..., Lanes]] = {
    **{name: getattr(transcendentals, name) for name in TRANSCENDENTAL},
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "abs": operator.abs,
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "equal": _comparison("=="),
    "where": lambda condition, then, otherwise: then.where(condition.compared("==", 0), otherwise),
}


_VECTORS_AT_ONCE, _MOST_INTERLEAVED = 4, 8
_ARGUMENTS = 8
_SIGNATURE = ir.FunctionType(ir.VoidType(), [cgutils.intp_t] * _ARGUMENTS)


@intrinsic
def run(_: Any, address: Any, arguments: Any) -> Any:
    """Call a rendered graph with (x, y, partials, learnt, first, last, units, length).

    The first four are addresses: of [units, length] twice, of [learnt numbers, units, length] and
    of [learnt numbers, units]. For the units from `first` up to `last`, it writes the value to `y`,
    the slope over `x`, and the derivatives by the learnt numbers to `partials`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function = builder.inttoptr(values[0], _SIGNATURE.as_pointer())
        builder.call(function, cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.intp, types.UniTuple(types.intp, _ARGUMENTS)), generate


def rendered(graph: Graph, itemsize: int, derivatives: bool, length: int | None) -> MachineCode:
    """Without `derivatives`, the function writes only `y`. Its units have `length` numbers.

    With no `length`, it is to be compiled as quickly as can be, since it will have little to do.
    """
    if length is None:
        return _rendered(graph, itemsize, derivatives, (1,), optimise=False)
    # A short chain of operations hides its own latency, and a very long one compiles slowly.
    slow = sum(node.operation in TRANSCENDENTAL for node in in_order(graph.results))
    interleaves = 0 < slow <= _MOST_INTERLEAVED and length >= _VECTORS_AT_ONCE * LANES
    counts = (_VECTORS_AT_ONCE, 1) if interleaves else (1,)
    return _rendered(graph, itemsize, derivatives, counts, optimise=True)


@lru_cache(maxsize=256)  # a search compiles thousands
def _rendered(
    graph: Graph, itemsize: int, derivatives: bool, counts: tuple[int, ...], optimise: bool
) -> MachineCode:
    function = ir.Function(ir.Module(), _SIGNATURE, "activation")
    number = ir.FloatType() if itemsize == 4 else ir.DoubleType()
    _emit_loops(graph, function, number, derivatives, counts)
    return compiled(function, optimise)


def _emit_loops(
    graph: Graph, function: Any, number: Any, derivatives: bool, counts: tuple[int, ...]
) -> None:
    """A loop for each of `counts` takes so many vectors at once, as far as they go."""
    builder, index = ir.IRBuilder(function.append_basic_block()), cgutils.intp_t
    x, y, partials, learnt = (builder.inttoptr(a, number.as_pointer()) for a in function.args[:4])
    first, last, units, length = function.args[4:]
    with cgutils.for_range_slice(builder, first, last, index(1)) as (unit, _):
        rows = [
            builder.add(builder.mul(index(row), units), unit) for row in range(len(graph.partials))
        ]
        numbers = [emit_splat(builder, builder.load(builder.gep(learnt, [row]))) for row in rows]
        starts = [builder.gep(each, [builder.mul(unit, length)]) for each in (y, x)]
        starts += [builder.gep(partials, [builder.mul(row, length)]) for row in rows]
        start = index(0)
        for count in counts:
            step = index(count * LANES)
            end = builder.sub(length, builder.srem(length, step))
            with cgutils.for_range_slice(builder, start, end, step) as (offset, _):
                places = [builder.add(offset, index(n * LANES)) for n in range(count)]
                targets = [[builder.gep(each, [place]) for place in places] for each in starts]
                _emit_vectors(graph, builder, targets, numbers, derivatives)
            start = end
    builder.ret_void()


def _emit_vectors(
    graph: Graph, builder: Any, targets: list[list[Any]], numbers: list[Any], derivatives: bool
) -> None:
    """`targets` has a row for each result, of which the second is also where `x` is read."""
    x = [Lanes(builder, emit_load(builder, each)) for each in targets[1]]
    learnt = ([Lanes(builder, number)] * len(x) for number in numbers)
    results = evaluate(
        graph.results if derivatives else [graph.value],
        dict(zip(graph.variables, [x, *learnt], strict=True)),
        lambda constant: [x[0].like(constant)] * len(x),
        lambda operation, *operands: list(map(_EMITTERS[operation], *operands)),
    )
    for row, result in zip(targets, results, strict=False):
        for target, vector in zip(row, result, strict=True):
            emit_store(builder, target, vector.code)
