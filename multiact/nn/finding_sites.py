"""Finding a model's sites by watching one forward pass, which works for any Python control flow."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_ACTIVATIONS = {
    *("celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_sigmoid"),
    *("mish", "prelu", "relu", "relu6", "rrelu", "selu", "sigmoid", "silu", "softplus", "softsign"),
    "tanh",
}
_CAN_GATE = {"sigmoid", "hardsigmoid", "tanh"}
_ACTIVATION_MODULES = (
    *(nn.CELU, nn.ELU, nn.GELU, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU),
    *(nn.LogSigmoid, nn.Mish, nn.PReLU, nn.ReLU, nn.RReLU, nn.SELU, nn.Sigmoid, nn.SiLU),
    *(nn.Softplus, nn.Softsign, nn.Tanh),
)
# What a gate may pass through on its way to a product: reshaping, and 1 − x.
_PASSES_A_GATE_ON = {
    *("chunk", "contiguous", "expand", "expand_as", "getitem", "permute", "repeat", "reshape"),
    *("rsub", "split", "squeeze", "to", "transpose", "unbind", "unsqueeze", "view", "view_as"),
}
# A learnt temperature or offset after an output does not make it a hidden layer.
_ONLY_SCALES = {"mul", "rmul", "div", "truediv", "add", "radd", "sub"}
_UNITS_LAST = {"linear", "matmul", "addmm", "layer_norm", "embedding", "lstm", "gru"}
_UNITS_SECOND = {"batch_norm", "group_norm", "instance_norm"}


def activation_called(function: Callable[..., Any]) -> str | None:
    name = getattr(function, "__name__", "").strip("_")
    return name if name in _ACTIVATIONS else None


def is_in_place(function: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    return function.__name__.endswith("_") or bool(kwargs.get("inplace"))


@dataclass(eq=False)
class Operation:
    name: str
    shape: torch.Size  # of its first output
    sources: list["Operation"]
    has_parameters: bool
    module: nn.Module | None  # the activation module that called it
    consumers: list["Operation"] = field(default_factory=list)
    reaches_parameters: bool = False

    @property
    def is_site(self) -> bool:
        """An output non-linearity has no weights after it, and a gate only multiplies."""
        is_gate = self.name in _CAN_GATE and self._only_multiplies()
        return self.name in _ACTIVATIONS and self.reaches_parameters and not is_gate

    @property
    def axis_of_units(self) -> int:
        last, origin = len(self.shape) - 1, self
        while origin.sources and not origin._sets_units():
            origin = origin.sources[0]
        axis = -1 if origin.name in _UNITS_LAST else 1
        if origin._sets_units() and origin.shape != self.shape:  # it has been rearranged since
            fitting = [n for n in range(1, last + 1) if self.shape[n] == origin.shape[axis]]
            if len(fitting) == 1:
                return fitting[0]
        return last if axis == -1 else min(1, last)

    def _sets_units(self) -> bool:
        return self.name in _UNITS_LAST | _UNITS_SECOND or self.name.startswith("conv")

    def _only_multiplies(self) -> bool:
        return all(
            (each.name in ("mul", "rmul", "multiply") and len(each.sources) > 1)
            or (each.name in _PASSES_A_GATE_ON and each._only_multiplies())
            for each in self.consumers
        )


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: tuple[Any, ...], in_place: bool) -> None:
        self.in_place = in_place
        self.operations: list[Operation] = []
        self.module: nn.Module | None = None
        self.weights: dict[int, Tensor] = {}
        # Each tensor is held, so that its id is not given to another.
        self.makers = {
            id(x): (x, Operation("input", x.shape, [], False, None)) for x in _tensors(inputs)
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").strip("_")
        operands = list(_tensors((args, kwargs)))
        if not self.in_place and activation_called(func) and is_in_place(func, kwargs):
            args = (args[0].clone(), *args[1:])
        result = func(*args, **kwargs)
        sources = [self.makers[id(x)][1] for x in operands if id(x) in self.makers]
        outputs = list(_tensors(args[0] if name == "setitem" else result))
        if outputs:
            # Whatever is made of parameters alone, such as a transposed weight, counts as one.
            weighted = any(isinstance(x, nn.Parameter) or id(x) in self.weights for x in operands)
            operation = Operation(name, outputs[0].shape, sources, weighted, self.module)
            self.operations.append(operation)
            for source in sources:
                source.consumers.append(operation)
            if sources:
                self.makers |= {id(x): (x, operation) for x in outputs}
            elif weighted:
                self.weights |= {id(x): x for x in outputs}
        return result


@dataclass(frozen=True)
class Trace:
    activations: list[Operation]  # every call of one, in order, sites or not
    outputs: list[Tensor]


def trace(model: nn.Module, inputs: tuple[Any, ...], in_place: bool = True) -> Trace:
    """Without `in_place`, activations that would overwrite their input get a copy of it."""
    inputs = tuple(x.clone() if isinstance(x, Tensor) else x for x in inputs)
    recorder = _Recorder(inputs, in_place)
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            if isinstance(module, _ACTIVATION_MODULES):
                enter = module.register_forward_pre_hook(
                    lambda m, _: setattr(recorder, "module", m)
                )
                leave = module.register_forward_hook(lambda *_: setattr(recorder, "module", None))
                undo.enter_context(enter)
                undo.enter_context(leave)
        with torch.no_grad(), torch.random.fork_rng(devices=[]), recorder:
            outputs = list(_tensors(model(*inputs)))
    for operation in reversed(recorder.operations):
        operation.reaches_parameters = any(
            each.reaches_parameters or (each.has_parameters and each.name not in _ONLY_SCALES)
            for each in operation.consumers
        )
    return Trace([each for each in recorder.operations if each.name in _ACTIVATIONS], outputs)


def _tensors(nested: object) -> Iterator[Tensor]:
    return (leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor))
