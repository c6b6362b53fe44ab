"""From a palette entry to the function or module that it stands for."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from multiact.errors import InputError
from multiact.nn.formula import Formula
from multiact.spec.formula import is_formula
from multiact.spec.importing import imported
from multiact.spec.scheme import ACTIVATIONS, Activation

Function = Callable[[Tensor], Tensor]
_UNIT_COUNTS = ("num_features", "num_parameters")


class Built(NamedTuple):
    function: Function
    is_sized: bool = False  # made for a number of units, which it wants all at once on axis 1


def built(activation: Activation, shape: tuple[int, ...]) -> Built:
    """A function, or a module that nobody else has, for samples of `shape`, units first."""
    if is_formula(activation.entry):
        module = Formula(activation, shape[0] if activation.per_unit else 1)
        return Built(module, activation.per_unit and bool(module.learnt_names))
    found = imported(ACTIVATIONS.get(activation.entry, activation.entry))
    if isinstance(found, type) and issubclass(found, torch.autograd.Function):
        return Built(found.apply)
    if not callable(found):
        raise InputError(
            f"{activation.entry} is neither a function nor a module, so it is no activation"
        )
    taken = keywords_of(found)
    keywords = {name: value for name, value in activation.args.items() if name in taken}
    if isinstance(found, nn.Module):
        return _with_late_parameters(Built(copy.deepcopy(found)), shape)
    if not isinstance(found, type):
        return Built(partial(found, **keywords) if keywords else found)
    sizes = {
        name: shape[0]
        for name in _UNIT_COUNTS
        if name in taken and (activation.per_unit or taken[name] is inspect.Parameter.empty)
    }
    made = Built(found(**sizes | keywords), bool(sizes))
    return made if activation.entry in ACTIVATIONS else _with_late_parameters(made, shape)


def keywords_of(found: Callable[..., Any]) -> dict[str, Any]:
    """The arguments that a class or function takes beside its input, with their defaults."""
    if isinstance(found, nn.Module):
        return {}
    try:
        parameters = list(inspect.signature(found).parameters.values())
    except ValueError:  # many of PyTorch's functions are written in C++, and show no signature
        return {}
    return {
        parameter.name: parameter.default
        for parameter in parameters[0 if isinstance(found, type) else 1 :]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def _with_late_parameters(made: Built, shape: tuple[int, ...]) -> Built:
    """Parameters that appear on the first pass must be there before the optimizer is made."""
    if not isinstance(made.function, nn.Module):
        return made
    early = _sizes_of_parameters(made.function)
    tried = copy.deepcopy(made.function)  # so that a module with running statistics stays fresh
    with torch.no_grad():
        tried.train()(torch.randn(2, *shape))
    return made if _sizes_of_parameters(tried) == early else Built(tried, is_sized=True)


def _sizes_of_parameters(module: nn.Module) -> list[int]:
    return [each.numel() for each in module.parameters() if not nn.parameter.is_lazy(each)]
