"""What all kernels share: how they are compiled and started."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import triton


def kernel(function: Callable[..., None]) -> Any:
    """Triton would compile anew whenever a size is 1 or a multiple of 16, a second each time."""
    parameters = inspect.signature(function).parameters.values()
    sizes = [parameter.name for parameter in parameters if parameter.annotation is int]
    return triton.jit(function, do_not_specialize=sizes)


def launch(
    function: Any, programs: int, members: int, *arguments: Any, warps: int = 4, **constants: Any
) -> None:
    """Start that many programs for each member."""
    function[programs, members](*arguments, **constants, num_warps=warps)


def lanes_for(*sizes: int) -> int:
    """How many neighbouring numbers a thread can load at once, given the lengths of the rows."""
    return 4 if math.gcd(*sizes) % 4 == 0 else 1


def pieces(length: int, size: int) -> int:
    return math.ceil(length / size)


def even_tile(length: int, longest: int) -> int:
    """The size of equal tiles that cover `length` with the least waste."""
    return pieces(length, pieces(length, longest))
