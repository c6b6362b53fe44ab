"""A formula as a module."""

import operator
import pkgutil
from collections.abc import Callable

import torch
from torch import Tensor, nn

from multiact.spec import formula
from multiact.spec.activation import Activation
from multiact.spec.formula import FUNCTIONS, Term

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: pkgutil.resolve_name(function.path) for name, function in FUNCTIONS.items()},
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "**": operator.pow,
}


class Formula(nn.Module):
    """Its learnt arguments hold one number, or one for each of the `units` along axis 1."""

    def __init__(self, activation: Activation, units: int) -> None:
        super().__init__()
        self.text, self.term = activation.definition, formula.parsed(activation.definition)
        free = activation.free_names
        self.numbers = {name: float(activation.args[name]) for name in free}
        self.learnt_names = [name for name in free if name in activation.learn]
        # Kept by position, so that neither a rename nor a name such as `training` matters.
        self.learnt = nn.ParameterList(
            torch.full((units,), self.numbers[name]) for name in self.learnt_names
        )

    def forward(self, x: Tensor) -> Tensor:
        values: dict[str, Tensor | float] = {**self.numbers, "x": x}
        for name, parameter in zip(self.learnt_names, self.learnt, strict=True):
            values[name] = parameter.to(x.dtype).view(-1, *[1] * (x.ndim - 2))
        return _as_tensor(_value(self.term, values, x), x)

    def extra_repr(self) -> str:
        return self.text


def _value(term: Term, values: dict[str, Tensor | float], x: Tensor) -> Tensor | float:
    if isinstance(term, float):
        return term
    if isinstance(term, str):
        return values[term]
    arguments = [_value(argument, values, x) for argument in term.arguments]
    count = formula.operands_of(term.function)
    operands = [_as_tensor(argument, x) for argument in arguments[:count]]
    options = [float(argument) for argument in arguments[count:]]
    if term.function == "where":
        operands[0] = operands[0] != 0
    return _FUNCTIONS[term.function](*operands, *options).to(x.dtype)


def _as_tensor(value: Tensor | float, x: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else x.new_full((), value)
