"""Where in a model's code an operation is called."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch import nn

_TORCH = Path(torch.__file__).parent
# These only hand a call on.
_DISPATCHING = {
    *(str(_TORCH / name) for name in ("overrides.py", "_tensor.py", "_jit_internal.py")),
    *(str(_TORCH / name) for name in ("functional.py", "nn/functional.py", "utils/_device.py")),
}
_OURS = str(Path(__file__).parent)


class Line(NamedTuple):
    function: str
    offset: int  # from the function's first line
    operation: str


class Method(NamedTuple):
    module: nn.Module
    name: str


def caller() -> FrameType:
    """The frame that asked for the operation which is being dispatched."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename in _DISPATCHING or frame.f_code.co_filename.startswith(_OURS):
        assert frame.f_back is not None
        frame = frame.f_back
    return frame


def line_of(frame: FrameType, operation: str) -> Line:
    code = frame.f_code
    return Line(code.co_qualname, frame.f_lineno - code.co_firstlineno, operation)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def method_of(frame: FrameType) -> Method | None:
    """If the frame runs a method of a module."""
    code = frame.f_code
    if code.co_argcount and code.co_varnames[0] == "self" and not code.co_name.startswith("__"):
        owner = frame.f_locals.get("self")
        is_pytorchs_own = code.co_name != "forward" and hasattr(nn.Module, code.co_name)
        if isinstance(owner, nn.Module) and hasattr(type(owner), code.co_name):
            return None if is_pytorchs_own else Method(owner, code.co_name)
    return None
