"""Any mixture of activations in one pass forward and one back, on [members, units, ...]."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from multiact.graphs.nodes import Graph
from multiact.kernels.gpu import rendering
from multiact.kernels.gpu.launching import kernel, lanes_for, launch, pieces
from multiact.kernels.gpu.sums import sum_rows

# A unit's numbers are cut into segments, so that one tile suits long units and short ones.
_SEGMENTS, _SEGMENT = 32, 32
_ARGUMENTS = "kind, x, dy, mine, learnt, units, partial_sums, segments"


class Palettes(NamedTuple):
    """One site of all members.

    `slots` is [members, entries, 2]: for each palette entry, the position of its graph, and its
    first row in `learnt`, which is [members, rows, units]. Entry j serves the units from edges[j]
    up to edges[j + 1]. `blend`, which is [members, entries, units], gives it a further share.
    """

    graphs: tuple[Graph, ...]
    slots: Tensor
    edges: Tensor
    learnt: Tensor
    blend: Tensor | None

    def arguments(self, x: Tensor) -> tuple[Any, ...]:
        """Those of `mixture`, from `slots` to `units`."""
        # With nothing learnt, any pointer will do: no graph reads through it.
        learnt = self.learnt if self.learnt.numel() else x
        sizes = self.learnt.stride(0), self.slots.shape[1], self.learnt.shape[2]
        return self.slots, self.edges, learnt, self.blend, *sizes


def activate(y: Tensor, x: Tensor, palettes: Palettes) -> None:
    _launch(y, x, None, palettes, None)


def apply_slopes(dy: Tensor, x: Tensor, palettes: Palettes, learnt_gradient: Tensor) -> None:
    """Turn `dy` into the gradient of `x`, and fill that of the learnt numbers."""
    if not learnt_gradient.numel():
        _launch(dy, x, dy, palettes, None)
        return
    partial_sums = x.new_zeros(*learnt_gradient.shape, pieces(x[0, 0].numel(), _SEGMENT))
    _launch(dy, x, dy, palettes, partial_sums)
    sum_rows(learnt_gradient, partial_sums)


def _launch(
    out: Tensor, x: Tensor, dy: Tensor | None, palettes: Palettes, partial_sums: Tensor | None
) -> None:
    (members, rows, units), length = palettes.learnt.shape, x[0, 0].numel()
    lanes = lanes_for(length)
    launch(
        _mix,
        pieces(units * pieces(length, _SEGMENT), _SEGMENTS),
        members,
        *(out, x, dy, partial_sums, *palettes.arguments(x), rows, length // lanes),
        FUNCTION=rendered(palettes.graphs, backward=dy is not None),
        SEGMENTS=_SEGMENTS,
        SEGMENT=_SEGMENT,
        LANES=lanes,
    )


@cache
def rendered(graphs: Sequence[Graph], backward: bool) -> Any:
    """A function with a branch for each graph, of which a whole program takes the same one."""
    body = ["result = x"]
    for kind, graph in enumerate(graphs):
        results = graph.results[1:] if backward else [graph.value]
        lines, (result, *partials) = rendering.assignments(results, graph.variables)
        loads = [
            f"{name} = tl.broadcast_to(tl.load(learnt + {row} * units, mine, other=1), x.shape)"
            for row, name in enumerate(graph.variables[1:])
        ]
        stores = [
            f"tl.store(partial_sums + {row} * segments, "
            f"tl.sum(tl.where(dy == 0, 0, dy * {partial}), 1, keep_dims=True), mine)"
            for row, partial in enumerate(partials)
        ]
        branch = [*loads, *lines, *stores, f"result = {result}"]
        body += [f"if kind == {kind}:", *(f"    {line}" for line in branch)]
    return rendering.function(_ARGUMENTS, [*body, "return result"])


@kernel
def mixture(
    x: tl.tensor,  # a tile, each of whose rows lies within one `unit`
    unit: tl.tensor,
    first_unit: tl.tensor,  # of the tile
    last_unit: tl.tensor,
    dy: tl.tensor,  # this and the next two serve the gradients of learnt numbers
    partial_sums: tl.tensor,
    segments: tl.tensor,
    slots: tl.tensor,
    edges: tl.tensor,
    learnt: tl.tensor,
    blend: tl.tensor,
    learnt_stride: tl.tensor,
    entries: tl.tensor,
    units: tl.tensor,
    FUNCTION: tl.constexpr,
) -> tl.tensor:
    """The values or the slopes, as FUNCTION was rendered."""
    member, mixed = tl.program_id(1).to(tl.int64), tl.zeros_like(x)
    for entry in range(entries):
        slot, edge = member * entries + entry, edges + member * (entries + 1) + entry
        start, end = tl.load(edge).to(tl.int32), tl.load(edge + 1).to(tl.int32)
        meets_tile = max(start, first_unit) < min(end, last_unit + 1)
        if blend is not None or meets_tile:
            share = ((start <= unit) & (unit < end)).to(x.dtype)
            if blend is not None:
                share += tl.load(blend + slot * units + unit, unit < units, other=0)
            kind, row = tl.load(slots + 2 * slot), tl.load(slots + 2 * slot + 1)
            own, sums = learnt + member * learnt_stride + row * units, partial_sums + row * segments
            result = FUNCTION(kind, x, dy, share > 0, own + unit, units, sums, segments)
            mixed += tl.where(share > 0, share * result, 0)
    return mixed


@kernel
def _mix(
    out: tl.tensor,
    inputs: tl.tensor,
    gradients: tl.tensor,
    partial_sums: tl.tensor,
    slots: tl.tensor,
    edges: tl.tensor,
    learnt: tl.tensor,
    blend: tl.tensor,
    learnt_stride: int,
    entries: int,
    units: int,
    rows: int,
    groups: int,  # of LANES numbers in a unit
    FUNCTION: tl.constexpr,
    SEGMENTS: tl.constexpr,
    SEGMENT: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    member, length = tl.program_id(1).to(tl.int64), groups * LANES
    per_unit, first = tl.cdiv(length, SEGMENT), tl.program_id(0) * SEGMENTS
    segment, segments = first + tl.arange(0, SEGMENTS)[:, None], units * per_unit
    unit, place = segment // per_unit, segment % per_unit * SEGMENT + tl.arange(0, SEGMENT)[None, :]
    at, inside = (member * units + unit) * length + place, (unit < units) & (place < length)

    x = tl.load(inputs + at, inside, other=0)
    dy = x if gradients is None else tl.load(gradients + at, inside, other=0)
    sums = (out if partial_sums is None else partial_sums) + member * rows * segments + segment
    tile = x, unit, first // per_unit, (first + SEGMENTS - 1) // per_unit
    palettes = slots, edges, learnt, blend, learnt_stride, entries, units
    mixed = mixture(*tile, dy, sums, segments, *palettes, FUNCTION)
    tl.store(out + at, mixed if gradients is None else mixed * dy, inside)
