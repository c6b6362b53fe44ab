"""Answering a method's calls of functions, such as `F.relu`, from sites."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from multiact.conversion.elementwise import ACTIVATIONS
from multiact.conversion.places import Line, Method, caller, line_of, method_of, outwards
from multiact.conversion.recording import name_of
from multiact.conversion.turns import OTHER_PATH, Turns
from multiact.nn.recomputing import rewind_when_recomputed


class Substitute(NamedTuple):
    function: Callable[[Tensor], Tensor]
    operand: int  # its place among the call's arguments


Script = dict[Line, list[Substitute | None]]  # for each call on a line; None leaves it as it is


class Intercepted:
    """Stands for a method, as an attribute of one module, so that its class stays as it is."""

    def __init__(self, method: Method, scripts: Turns[Script]) -> None:
        self.method, self.scripts = method, scripts

    @property
    def __wrapped__(self) -> Any:
        """Libraries read the signature of `forward` to learn which inputs a model takes."""
        module, name = self.method
        return getattr(type(module), name).__get__(module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # compiled code has no lines to be known by
            return torch.compiler.disable(self._run)(*args, **kwargs)
        return self._run(*args, **kwargs)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        script = self.scripts.take(self.method.module.training)
        with _Interceptor(self.method, script, Counter(), sys._getframe()) as interceptor:
            result = self.__wrapped__(*args, **kwargs)
        if any(0 < interceptor.counts[line] < len(calls) for line, calls in script.items()):
            raise RuntimeError(OTHER_PATH)
        return result


class _Interceptor(TorchFunctionMode):
    def __init__(
        self, method: Method, script: Script, counts: Counter[Line], frame: FrameType | None = None
    ) -> None:
        """With no `frame`, it serves a recomputation, which runs outside of the method."""
        self.method, self.script, self.counts, self.frame = method, script, counts, frame
        self.names = ACTIVATIONS | {line.operation for line in script}

    def __exit__(self, *exception: Any) -> None:
        self.frame = None  # or the frame and the interceptor would keep each other alive
        super().__exit__(*exception)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        substitute = self._substitute(name) if name in self.names else None
        if substitute is None:
            return func(*args, **kwargs)
        return substitute.function(tree_leaves((args, kwargs))[substitute.operand])

    def _substitute(self, name: str) -> Substitute | None:
        frame = caller()
        line = line_of(frame, name)
        if (line not in self.script and name not in ACTIVATIONS) or not self._is_ours(frame):
            return None
        calls = self.script.get(line, [])
        if self.counts[line] == len(calls):
            raise RuntimeError(OTHER_PATH)
        rewind_when_recomputed(self, self._snapshot, up_to=self.frame)
        self.counts[line] += 1
        return calls[self.counts[line] - 1]

    def _is_ours(self, frame: FrameType) -> bool:
        """The methods that ours calls in turn answer for themselves."""
        for each in outwards(frame):
            if each.f_code.co_name == "rewound" and self.frame is None:
                return True
            if method := method_of(each):
                return method == self.method
        return False

    def _snapshot(self) -> Callable[[], "_Interceptor"]:
        return partial(_resumed, self.method, self.script, self.counts.copy())


def _resumed(method: Method, script: Script, counts: Counter[Line]) -> _Interceptor:
    return _Interceptor(method, script, counts.copy())
