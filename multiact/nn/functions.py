"""From a palette entry to the function or module that it stands for."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from multiact.errors import InputError
from multiact.nn.formula import Formula
from multiact.spec.activation import Activation
from multiact.spec.importing import imported

Function = Callable[[Tensor], Tensor]
_UNIT_COUNTS = ("num_features", "num_parameters")


class Built(NamedTuple):
    function: Function
    is_sized: bool = False  # made for a number of units, which it wants all at once on axis 1


def built(activation: Activation, shape: tuple[int, ...]) -> Built:
    """A function, or a module that nobody else has, for samples of `shape`, units first."""
    if activation.is_formula:
        module = Formula(activation, shape[0] if activation.per_unit else 1)
        return Built(module, activation.per_unit and bool(module.learnt_names))

    original = found(activation)
    if isinstance(original, type) and issubclass(original, torch.autograd.Function):
        return Built(original.apply)
    if isinstance(original, nn.Module):
        return _with_late_parameters(Built(copy.deepcopy(original)), shape)
    taken = keywords_of(original)
    keywords = {name: value for name, value in activation.args.items() if name in taken}
    if not isinstance(original, type):
        return Built(partial(original, **keywords) if keywords else original)

    sizes = {
        name: shape[0]
        for name in _UNIT_COUNTS
        if name in taken and (activation.per_unit or taken[name] is inspect.Parameter.empty)
    }
    made = Built(original(**sizes | keywords), bool(sizes))
    return _with_late_parameters(made, shape) if activation.is_imported else made


def found(activation: Activation) -> Callable[..., Any]:
    """The function, class or module that an activation which is no formula stands for."""
    original = imported(activation.definition) if activation.given is None else activation.given
    if not callable(original):
        raise InputError(
            f"{activation.entry} is neither a function nor a module, so it is no activation"
        )
    return cast(Callable[..., Any], original)


def keywords_of(original: Callable[..., Any]) -> dict[str, Any]:
    """The arguments that a class or function takes beside its input, with their defaults."""
    if isinstance(original, nn.Module):
        return {}
    try:
        parameters = list(inspect.signature(original).parameters.values())
    except ValueError:  # many of PyTorch's functions are written in C++, and show no signature
        return {}
    return {
        parameter.name: parameter.default
        for parameter in parameters[0 if isinstance(original, type) else 1 :]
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
