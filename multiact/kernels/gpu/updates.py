"""The update of all of a pack's parameters, in one pass."""

from functools import cache, partial
from typing import Any

import triton.language as tl
from torch import Tensor

from multiact.graphs.nodes import Node, variable
from multiact.kernels.gpu import rendering
from multiact.kernels.gpu.launching import kernel, launch, pieces
from multiact.training.optimizers import Optimizer, Step

_ELEMENTS, _LANES = 1024, 4


def update(
    optimizer: Optimizer,
    coefficients: Tensor,
    weights: Tensor,
    gradients: Tensor,
    moments: Tensor,
    first_learnt: int,
) -> None:
    """Each member has two rows of `coefficients`. The second holds from `first_learnt` on."""
    members, length = weights.shape
    launch(
        _update,
        pieces(first_learnt, _ELEMENTS) + pieces(length - first_learnt, _ELEMENTS),
        members,
        *(coefficients, weights, gradients, tuple(moments)),
        *(first_learnt // _LANES, length // _LANES),
        RULE=_rendered(optimizer),
        FIELDS=len(Step._fields),
        ELEMENTS=_ELEMENTS,
        LANES=_LANES,
    )


@cache
def _rendered(optimizer: Optimizer) -> Any:
    moments = [f"moment{index}" for index in range(optimizer.moments)]
    state = ["x", "gradient", *moments]
    step = Step(*map(variable, Step._fields))
    results = optimizer.rule(step, partial(Node, "sqrt"), *map(variable, state))
    lines, names = rendering.assignments(results, [*Step._fields, *state])
    targets = ["weights", *(f"moments[{index}]" for index in range(optimizer.moments))]
    sources = dict(zip(state, [targets[0], "gradients", *targets[1:]], strict=True))
    body = [
        *(f"{field} = tl.load(step + {index})" for index, field in enumerate(Step._fields)),
        *(f"{name} = tl.load({source} + at, inside)" for name, source in sources.items()),
        *lines,
        *(f"tl.store({t} + at, {name}, inside)" for t, name in zip(targets, names, strict=True)),
    ]
    return rendering.function("step, weights, gradients, moments, at, inside", body)


@kernel
def _update(
    coefficients: tl.tensor,
    weights: tl.tensor,
    gradients: tl.tensor,
    moments: tl.tuple,
    first_learnt: int,  # this and `length` count vectors of LANES numbers
    length: int,
    RULE: tl.constexpr,
    FIELDS: tl.constexpr,
    ELEMENTS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    member, block = tl.program_id(1).to(tl.int64), tl.program_id(0)
    ordinary_blocks = tl.cdiv(first_learnt * LANES, ELEMENTS)
    is_learnt = block >= ordinary_blocks
    shift = tl.where(is_learnt, first_learnt - ordinary_blocks * (ELEMENTS // LANES), 0) * LANES
    place = block * ELEMENTS + shift + tl.arange(0, ELEMENTS)
    inside = place < tl.where(is_learnt, length, first_learnt) * LANES
    step = coefficients + (2 * member + is_learnt) * FIELDS
    RULE(step, weights, gradients, moments, member * length * LANES + place, inside)
