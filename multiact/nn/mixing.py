"""Applying several activations to one tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from multiact.nn.functions import Function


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
