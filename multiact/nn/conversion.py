"""`convert`: putting a scheme into an existing model."""

import copy
from collections.abc import Sequence
from typing import Any, Unpack

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from multiact.errors import InputError, unknown
from multiact.nn.activation import MultiActivation
from multiact.nn.arguments import Entry, SchemeSettings, scheme_from
from multiact.nn.finding_sites import Operation, activation_called, is_in_place, trace
from multiact.spec.grouping import grouped
from multiact.spec.scheme import Scheme


def convert(
    model: nn.Module,
    scheme: Entry | Scheme,
    *,
    example_input: Tensor | tuple[Any, ...],
    seed: int | None = None,
    **settings: Unpack[SchemeSettings],
) -> nn.Module:
    """A copy of `model` with `scheme` at every hidden activation that `example_input` passes.

    Gates and output non-linearities stay. Activation modules are replaced where they stand. A model
    that calls functions such as `F.relu` comes back inside a wrapper, as its `.model`.
    """
    scheme, model = scheme_from(scheme, **settings), copy.deepcopy(model)
    if any(isinstance(module, MultiActivation) for module in model.modules()):
        raise InputError("this model has MultiActivation sites already: convert the original")
    inputs = example_input if isinstance(example_input, tuple) else (example_input,)
    traced = trace(model, inputs)
    found = [call for call in traced.activations if call.is_site]
    if not found:
        raise InputError(
            f"found no site in {type(model).__name__}: it calls no hidden activation, such as "
            "nn.ReLU or F.gelu, on the example input"
        )
    for name in scheme.sites.keys() - set(map(str, range(len(found)))):
        raise unknown("site", name, map(str, range(len(found))))
    like = next(model.parameters())
    sites = {}
    for index, call in enumerate(found):
        dim = call.axis_of_units
        positions = [size for axis, size in enumerate(call.shape) if axis not in (0, dim)]
        here, units = scheme.at_site(index), call.shape[dim]
        site = MultiActivation(here, units, site=index, dim=dim, seed=seed, positions=positions)
        sites[call] = site.to(like.device, like.dtype).train(model.training)

    # A model that drops the result of an in-place module needs it written back.
    unchanged = trace(model, inputs, in_place=False).outputs
    relies_on_in_place = not all(
        torch.allclose(a, b, equal_nan=True) for a, b in zip(traced.outputs, unchanged, strict=True)
    )
    if relies_on_in_place or any(call.module is None for call in found):
        return Intercepted(model, traced.activations, sites)
    _replace_modules(model, traced.activations, sites)
    return model


def _replace_modules(
    model: nn.Module, calls: Sequence[Operation], sites: dict[Operation, MultiActivation]
) -> None:
    replacements: dict[nn.Module | None, nn.Module] = {}
    for uses in grouped(calls, lambda call: call.module):
        if (original := uses[0].module) and any(call in sites for call in uses):
            turns = [sites.get(call, original) for call in uses]
            replacements[original] = turns[0] if len(turns) == 1 else InTurn(turns)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            parent, _, attribute = name.rpartition(".")
            owner = model.get_submodule(parent)
            setattr(owner, attribute, replacements[module])
            if isinstance(owner, nn.TransformerEncoderLayer):
                owner.activation_relu_or_gelu = 0  # or its fused path would skip the site
    if any(isinstance(module, InTurn) for module in replacements.values()):
        model.register_forward_pre_hook(_start_turns)
        model.register_forward_hook(_check_turns)


class InTurn(nn.Module):
    """Stands for a module that is called at several places: each call has a site of its own."""

    def __init__(self, turns: Sequence[nn.Module]) -> None:
        super().__init__()
        self.turns, self.next = nn.ModuleList(turns), 0

    def forward(self, x: Tensor) -> Any:
        turn = self.turns[self.next]
        self.next = (self.next + 1) % len(self.turns)
        return turn(x)


def _start_turns(model: nn.Module, _: Any) -> None:
    for module in model.modules():  # an exception may have ended the last pass halfway
        if isinstance(module, InTurn):
            module.next = 0


def _check_turns(model: nn.Module, *_: Any) -> None:
    if any(isinstance(module, InTurn) and module.next for module in model.modules()):
        raise RuntimeError(_OTHER_PATH)


_OTHER_PATH = "the model called other activations than it did for example_input in evaluation mode"


class Intercepted(nn.Module):
    """Runs `model`, answering its calls of activation functions from `sites`, in order."""

    def __init__(
        self, model: nn.Module, calls: Sequence[Operation], sites: dict[Operation, MultiActivation]
    ) -> None:
        super().__init__()
        self.model, self.sites, self.training = model, nn.ModuleList(sites.values()), model.training
        self.calls = [
            (call.name, sites[call].rule.index if call in sites else None) for call in calls
        ]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        interceptor = _Interceptor(self)
        with interceptor:
            output = self.model(*args, **kwargs)
        if interceptor.position != len(self.calls):
            raise RuntimeError(_OTHER_PATH)
        return output


class _Interceptor(TorchFunctionMode):
    def __init__(self, owner: Intercepted) -> None:
        self.owner, self.position = owner, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, activation_called(func)
        if name is None:
            return func(*args, **kwargs)
        calls = self.owner.calls
        if self.position == len(calls) or calls[self.position][0] != name:
            raise RuntimeError(_OTHER_PATH)
        index = calls[self.position][1]
        self.position += 1
        if index is None:
            return func(*args, **kwargs)
        x, site = args[0] if args else kwargs["input"], self.owner.sites[index]
        return x.copy_(site(x.clone())) if is_in_place(func, kwargs) else site(x)
