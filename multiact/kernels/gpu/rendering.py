"""Turning graphs into Triton functions."""

import linecache
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice

from multiact.graphs.nodes import OPERATIONS, Node, evaluate
from multiact.spec.base import digest

_SPELLINGS = {name: f"libdevice.{name}({{}})" for name in OPERATIONS} | {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "abs": "tl.abs({})",
    "pow": "libdevice.pow({}, {})",
    "sigmoid": "1 / (1 + libdevice.exp(-{}))",
    "less": "({} < {}).to(x.dtype)",
    "less_equal": "({} <= {}).to(x.dtype)",
    "equal": "({} == {}).to(x.dtype)",
    "where": "tl.where({} != 0, {}, {})",
}


def assignments(results: Sequence[Node], variables: Sequence[str]) -> tuple[list[str], list[str]]:
    """Lines of code, and the names that hold the results after them.

    The variables must be in scope, and one of them be `x`, whose type and shape constants take.
    """
    lines: list[str] = []

    def assigned(expression: str) -> str:
        lines.append(f"v{len(lines)} = {expression}")
        return f"v{len(lines) - 1}"

    def constant(number: float) -> str:
        spelling = repr(number) if math.isfinite(number) else f"float('{number}')"
        return assigned(f"tl.full(x.shape, {spelling}, x.dtype)")

    def apply(operation: str, *operands: str) -> str:
        return assigned(_SPELLINGS[operation].format(*operands))

    return lines, evaluate(results, {name: name for name in variables}, constant, apply)


def function(arguments: str, body: Sequence[str]) -> Any:
    """A function that a kernel can be given as a constant argument."""
    return _jitted("\n    ".join([f"def rendered({arguments}):", *body]) + "\n")


@cache
def _jitted(source: str) -> Any:
    # The source holds our own words and numbers alone: no text of the user's gets into a graph.
    name = f"rendered_{digest(source)}"
    source, file = source.replace("rendered", name, 1), f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # Triton reads it
    scope = {"tl": tl, "libdevice": libdevice, "__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    return triton.jit(scope[name])
