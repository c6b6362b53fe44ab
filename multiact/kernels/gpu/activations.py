"""Any mixture of activations in one pass forward and one back, on [members, units, ...]."""

from collections.abc import Sequence
from typing import Any

import triton.language as tl
from torch import Tensor

from multiact.graphs.nodes import Graph
from multiact.kernels.gpu import rendering
from multiact.kernels.gpu.launching import kernel, lanes_for, launch, pieces
from multiact.kernels.gpu.sums import sum_rows

# A unit's numbers are cut into segments, so that one tile suits long units and short ones.
_SEGMENTS, _SEGMENT = 32, 32
_ARGUMENTS = "kind, x, dy, mine, learnt, units, partial_sums, segments"


class Activations:
    """The kernels for some graphs.

    A member's palette is a row of `slots`: for each entry, the position of its graph and its first
    row in `learnt`, which is [members, rows, units]. Entry j serves the units from edges[j] up to
    edges[j + 1].
    """

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.values = _rendered(graphs, backward=False)
        self.gradients = _rendered(graphs, backward=True)

    def forward(
        self, y: Tensor, x: Tensor, slots: Tensor, edges: Tensor, learnt: Tensor, blend: Tensor | None
    ) -> None:
        """`blend`, which is [members, entries, units], gives entries a further share of units."""
        _launch(self.values, y, x, None, slots, edges, learnt, blend, None)

    def backward(
        self, dy: Tensor, x: Tensor, slots: Tensor, edges: Tensor, learnt: Tensor, dlearnt: Tensor
    ) -> None:
        """Turn `dy` into the gradient of `x`, and fill that of `learnt`."""
        segments = pieces(x[0, 0].numel(), _SEGMENT)
        partial_sums = x.new_zeros(*learnt.shape, segments) if learnt.numel() else None
        _launch(self.gradients, dy, x, dy, slots, edges, learnt, None, partial_sums)
        if partial_sums is not None:
            sum_rows(dlearnt, partial_sums)


def _launch(
    function: Any,
    out: Tensor,
    x: Tensor,
    dy: Tensor | None,
    slots: Tensor,
    edges: Tensor,
    learnt: Tensor,
    blend: Tensor | None,
    partial_sums: Tensor | None,
) -> None:
    (members, rows, units), length = learnt.shape, x[0, 0].numel()
    lanes = lanes_for(length)
    launch(
        _mix,
        pieces(units * pieces(length, _SEGMENT), _SEGMENTS),
        members,
        # With nothing learnt, any pointer will do: no graph reads through it.
        *(out, x, dy, slots, edges, learnt if rows else x, blend, partial_sums),
        *(learnt.stride(0), rows, slots.shape[1], units, length // lanes),
        FUNCTION=function,
        SEGMENTS=_SEGMENTS,
        SEGMENT=_SEGMENT,
        LANES=lanes,
    )


def _rendered(graphs: Sequence[Graph], backward: bool) -> Any:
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
def _mix(
    out: tl.tensor,
    inputs: tl.tensor,
    gradients: tl.tensor,
    slots: tl.tensor,
    edges: tl.tensor,
    learnt: tl.tensor,
    blend: tl.tensor,
    partial_sums: tl.tensor,
    learnt_stride: int,
    rows: int,
    entries: int,
    units: int,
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
    mixed = tl.zeros_like(x)
    for entry in range(entries):
        slot, edge = member * entries + entry, edges + member * (entries + 1) + entry
        start, end = tl.load(edge), tl.load(edge + 1)
        meets_tile = max(start * per_unit, first) < min(end * per_unit, first + SEGMENTS)
        if blend is not None or meets_tile:
            share = ((start <= unit) & (unit < end)).to(x.dtype)
            if blend is not None:
                share += tl.load(blend + slot * units + unit, unit < units, other=0)
            kind, row = tl.load(slots + 2 * slot), tl.load(slots + 2 * slot + 1)
            own = learnt + member * learnt_stride + row * units + unit
            sums = out if partial_sums is None else partial_sums
            sums += (member * rows + row) * segments + segment
            result = FUNCTION(kind, x, dy, share > 0, own, units, sums, segments)
            mixed += tl.where(share > 0, share * result, 0)
    if gradients is not None:
        mixed *= dy
    tl.store(out + at, mixed, inside)
