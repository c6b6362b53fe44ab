"""Any mixture of activations, on [members, groups, units, the rest of a unit's numbers]."""

from multiact.kernels.cpu.compiling import inlined, kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.rendering import run
from multiact.kernels.cpu.vectors import LANES, load, store, total, zeros

# The columns of a palette's table.
ADDRESS, FIRST_ROW, ROWS = range(3)


@inlined
def _address(array: Array, offset: int) -> int:
    return int(array.ctypes.data) + offset * array.itemsize


@kernel
def activate(
    y: Array, x: Array, partials: Array, palettes: Array, edges: Array, weights: Array, start: int
) -> None:
    """Write the mixture to `y`. Functions with derivatives write them over `x` and to `partials`.

    Entry j of a member's palette serves the units from edges[j] up to edges[j + 1]. Its learnt
    numbers are some rows of the [rows, units] that lie in `weights` from `start` on. `partials` is
    [members, groups, rows, units, rest].
    """
    members, groups, rows, units, length = partials.shape
    for member in range(members):
        for entry in range(palettes.shape[1]):
            address, row = palettes[member, entry, ADDRESS], palettes[member, entry, FIRST_ROW]
            learnt = _address(weights, member * weights.shape[1] + start + row * units)
            first, last = edges[member, entry], edges[member, entry + 1]
            for slab in range(member * groups, (member + 1) * groups):
                at, partials_at = slab * units * length, (slab * rows + row) * units * length
                arrays = _address(x, at), _address(y, at), _address(partials, partials_at), learnt
                run(address, (*arrays, first, last, units, length))


@kernel
def add_share(y: Array, term: Array, shares: Array) -> None:
    """`shares` is [members, units]. Where it is 0, `term` may hold anything."""
    members, groups, units, length = y.shape
    for member in range(members):
        for group in range(groups):
            for unit in range(units):
                share, first = (
                    shares[member, unit],
                    ((member * groups + group) * units + unit) * length,
                )
                for at in range(first, first + length if share > 0 else first, LANES):
                    store(y, at, load(y, at) + load(term, at) * share)


@kernel
def learnt_gradients(
    gradients: Array, start: int, dy: Array, partials: Array, palettes: Array, edges: Array
) -> None:
    members, groups, rows, units, length = partials.shape
    for member in range(members):
        gradients[member, start : start + rows * units] = 0
        for entry in range(palettes.shape[1]):
            first_row = palettes[member, entry, FIRST_ROW]
            for row in range(first_row, first_row + palettes[member, entry, ROWS]):
                for unit in range(edges[member, entry], edges[member, entry + 1]):
                    summed = zeros(dy)
                    for group in range(groups):
                        left, right = dy[member, group, unit], partials[member, group, row, unit]
                        for at in range(0, length, LANES):
                            summed = summed + load(left, at) * load(right, at)
                    gradients[member, start + row * units + unit] = total(summed)
