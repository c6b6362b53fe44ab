"""Watching one forward pass, which works for any Python control flow."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from multiact.conversion.places import Line, caller, line_of, outwards
from multiact.nn.randomness import seeded

# They take no more than a type or a shape from any further tensor.
_OF_THE_FIRST_OPERAND = {"to", "type_as", "view_as", "expand_as", "reshape_as"}
_CASTS = {"to", "type_as", "type", "float", "double", "contiguous", "cpu", "cuda"}


class Inputs(NamedTuple):
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(eq=False)
class Operation:
    """One tensor that depends on the model's inputs, and how it was made."""

    name: str
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    function: Callable[..., Any] | None = None  # a module, if its whole call counts as one
    inputs: Inputs = field(default_factory=lambda: Inputs((), {}))  # with Operations for tensors
    sources: list["Operation"] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)  # the parameters that it reads
    writes_back: bool = False  # whether later code relies on its having changed its operand
    changes_a_view: bool = False  # and so a tensor that it was not given
    has_gradients: bool = field(default_factory=torch.is_grad_enabled)
    line: Line | None = None
    frames: list[FrameType] = field(default_factory=list)  # of its callers, innermost first
    calls: tuple["Call", ...] = ()  # of the modules that it lies in, outermost first
    parts: list["Operation"] = field(default_factory=list)  # of a module that counts as one
    consumers: list["Operation"] = field(default_factory=list)
    is_output: bool = False

    @classmethod
    def making(cls, tensor: Tensor, name: str, **how: Any) -> Self:
        return cls(name, tensor.shape, tensor.dtype, tensor.device, **how)

    @property
    def constants(self) -> list[Tensor]:
        """Its other tensors, parameters included."""
        return tensors_in(self.inputs)


@dataclass(eq=False)
class Call:
    module: nn.Module
    start: int  # how many operations came before it
    operand: Operation | None  # if it was given one tensor and nothing else


class Recording(NamedTuple):
    operations: list[Operation]
    outputs: list[Operation]
    unseen: list[tuple[Call, ...]]  # where a tensor came out of code that cannot be watched
    others: set[str]  # the functions that read a value into Python, or make a constant


IsWhole = Callable[[nn.Module, Operation, list[Operation]], bool]


def record(model: nn.Module, inputs: Inputs, is_whole: IsWhole) -> Recording:
    """`is_whole(module, operand, operations)` says if a module's call counts as one operation."""
    inputs = tree_map_only(Tensor, torch.clone, inputs)
    recorder = _Recorder(inputs, is_whole)
    with ExitStack() as undo, torch.enable_grad():
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                undo.enter_context(
                    module.register_forward_pre_hook(recorder.enter, with_kwargs=True)
                )
                undo.enter_context(module.register_forward_hook(recorder.leave))
        with recorder:
            results = tensors_in(model(*inputs.args, **inputs.kwargs))
    outputs = list(filter(None, map(recorder.read, results)))
    for output in outputs:
        output.is_output = True
    for operation in recorder.operations:
        for source in dict.fromkeys(operation.sources):
            source.consumers.append(operation)
    others = {name for name, _ in recorder.others}
    return Recording(recorder.operations, outputs, recorder.unseen, others)


@contextmanager
def trying(model: nn.Module, training: bool) -> Iterator[None]:
    """A pass in here leaves no trace in the model's modes or buffers, nor in any generator."""
    modes = {module: module.training for module in model.modules()}
    buffers = {each: each.clone() for each in model.buffers() if not nn.parameter.is_lazy(each)}
    for module in modes:  # batch norm could not train on an example of one sample
        module.training = training and not isinstance(module, nn.modules.batchnorm._NormBase)
    try:
        with seeded(0), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for buffer, before in buffers.items():
            buffer.detach().copy_(before)


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "")).strip("_")


def tensors_in(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Inputs, is_whole: IsWhole) -> None:
        self.is_whole, self.is_paused = is_whole, False
        self.operations: list[Operation] = []
        self.calls: tuple[Call, ...] = ()
        self.unseen: list[tuple[Call, ...]] = []
        self.others: list[tuple[str, tuple[Call, ...]]] = []
        self.held: list[Tensor] = tensors_in(inputs)  # so that no id is given to another tensor
        self.makers = {id(x): Operation.making(x, "input") for x in self.held}
        self.weights: dict[int, list[Tensor]] = {}  # the parameters behind each constant
        self.overwritten: set[int] = set()

    def read(self, tensor: Tensor) -> Operation | None:
        if id(tensor) not in self.makers and id(tensor) not in self.weights and tensor.grad_fn:
            self._look_for(tensor)
        maker = self.makers.get(id(tensor))
        if maker and id(tensor) in self.overwritten:
            maker.writes_back = True
        return maker

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        result = func(*args, **kwargs)
        if self.is_paused or (name in _CASTS and result is args[0]):
            return result

        operands = tensors_in(args[:1] if name in _OF_THE_FIRST_OPERAND else (args, kwargs))
        sources = [] if name.startswith("new") else list(filter(None, map(self.read, operands)))
        weights = [weight for each in operands for weight in self._weights_behind(each)]
        outputs = tensors_in(args[0] if name == "setitem" else result)
        if not (sources and outputs):
            self._note_other(name, sources, outputs, weights)
            return result

        inputs = tree_map_only(Tensor, lambda x: self.makers.get(id(x), x), Inputs(args, kwargs))
        frames = list(outwards(caller()))
        how = {"function": func, "inputs": inputs, "sources": sources, "weights": weights}
        where = {"line": line_of(frames[0], name), "frames": frames}
        is_its_operand = outputs[0] is operands[0]
        if is_its_operand and result is outputs[0]:
            # Another object than the operand shows which of the two is used later.
            result = outputs[0] = result.detach()
        for output in outputs:
            self._add(Operation.making(output, name, **how, **where), output)
        if is_its_operand and (kwargs.get("inplace") or func.__name__.endswith("_")):
            self._overwrite(operands[0], self.operations[-1])
        return result

    def enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.is_paused:
            self.is_paused = True
            is_of_one_tensor = len(args) == 1 and isinstance(args[0], Tensor) and not kwargs
            operand = self.read(args[0]) if is_of_one_tensor else None
            self.calls = *self.calls, Call(module, len(self.operations), operand)
            self.is_paused = False

    def leave(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
        if self.is_paused:
            return output
        call, self.calls = self.calls[-1], self.calls[:-1]
        operand, parts = call.operand, self.operations[call.start :]
        if not (self.calls and operand and isinstance(output, Tensor)):
            return output
        self.is_paused = True
        if output.shape == operand.shape and self.is_whole(module, operand, parts):
            how = {"function": module, "inputs": Inputs((operand,), {}), "sources": [operand]}
            where = {"parts": parts, "frames": list(outwards(caller()))}
            whole = Operation.making(output, type(module).__name__, **how, **where)
            self.operations[call.start :] = []
            self.unseen = [calls for calls in self.unseen if call not in calls]
            self.others = [(name, calls) for name, calls in self.others if call not in calls]
            if self.makers[id(args[0])] is not operand:
                self._overwrite(args[0], whole)
            output = output.detach()
            self._add(whole, output)
        self.is_paused = False
        return output

    def _add(self, operation: Operation, output: Tensor) -> None:
        operation.calls = self.calls
        self.operations.append(operation)
        self.held.append(output)
        self.makers[id(output)] = operation

    def _overwrite(self, tensor: Tensor, operation: Operation) -> None:
        self.makers[id(tensor)] = operation
        self.overwritten.add(id(tensor))
        operation.writes_back = operation.changes_a_view = tensor._base is not None

    def _note_other(
        self, name: str, sources: list[Operation], outputs: list[Tensor], weights: list[Tensor]
    ) -> None:
        self.held += outputs
        self.weights |= {id(output): weights for output in outputs}
        module = self.calls[-1].module if self.calls else None
        counts_batches = isinstance(module, nn.modules.batchnorm._NormBase)
        if (sources or outputs) and not counts_batches:
            self.others.append((name, self.calls))

    def _weights_behind(self, tensor: Tensor) -> list[Tensor]:
        return [tensor] if isinstance(tensor, nn.Parameter) else self.weights.get(id(tensor), [])

    def _look_for(self, tensor: Tensor) -> None:
        """A custom autograd function may hand on a known tensor as another object."""
        for known in reversed(self.held):
            if id(known) in self.makers and known.is_set_to(tensor):
                self.held.append(tensor)
                self.makers[id(tensor)] = self.makers[id(known)]
                return
        self.unseen.append(self.calls)
