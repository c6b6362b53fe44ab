"""Applying several activations to one tensor."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from multiact.errors import InputError
from multiact.spec.scheme import ACTIVATIONS
from multiact.usercode import imported

Function = Callable[[Tensor], Tensor]


def activation_named(name: str) -> Function:
    """The function, or a fresh module, that a palette entry stands for."""
    found = imported(ACTIVATIONS.get(name, name))
    if isinstance(found, type) and issubclass(found, torch.autograd.Function):
        found = found.apply
    function: Function = found() if isinstance(found, type) else found
    if not callable(function):
        raise InputError(f"{name} is neither a function nor a module, so it is no activation")
    return function


def by_blocks(x: Tensor, functions: Sequence[Function], sizes: Sequence[int], dim: int) -> Tensor:
    """Give each function its block of units. The cheap way, for sizes that the host knows."""
    used = [(function, size) for function, size in zip(functions, sizes, strict=True) if size]
    if len(used) == 1:
        return used[0][0](x)
    blocks = x.split([size for _, size in used], dim)
    return torch.cat([f(block) for (f, _), block in zip(used, blocks, strict=True)], dim)


def by_shares(x: Tensor, functions: Sequence[Function], shares: Sequence[Tensor]) -> Tensor:
    """Sum the functions, weighted by shares that broadcast against `x`. All shapes are static."""
    terms = []
    for function, share in zip(functions, shares, strict=True):
        # Masked on the way in and out: an overflow in an unused function would poison gradients.
        used = share > 0
        terms.append(torch.where(used, function(torch.where(used, x, 0)) * share.to(x.dtype), 0))
    return sum(terms[1:], terms[0])
