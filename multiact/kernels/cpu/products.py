"""One matrix product, addressed through tables of offsets.

    out[row, column] = sum over terms of left[row, term] * right[column, term]

Each index is an offset into a flat array, and offsets add up. With the right tables this is a dense
layer or a convolution, forward or backward, with no copy of the operands. `right` is always read 16
lanes at a time; the mode says how `left` is read and `out` written.
"""

import itertools
from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from multiact.kernels.cpu import vectors
from multiact.kernels.cpu.compiling import cpu_has, intrinsic, kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.threads import Call, threads_for, together

# A tile's sums must stay in registers: there are 32 of 16 lanes with AVX-512, and else about 8.
_TALLEST, WIDEST = 6, 4 if cpu_has("avx512f") else 1
_TILE_SHAPES = list(itertools.product(range(1, _TALLEST + 1), range(1, WIDEST + 1)))
Tables = tuple[Array, Array, Array, Array]
NO_BIAS = -1

SPREAD = 0  # `left` holds numbers, and `out` gets vectors
PAIRED = 1  # the same, with two bfloat16 in each word of `left` and `right`
LANE_SUM = 2  # `left` holds vectors, and `out` gets the sum over the lanes


def bind(
    out: Array,
    left: Array,
    right: Array,
    *,
    rows: tuple[Array, Array],
    columns: tuple[Array, Array],
    terms: tuple[Array, Array],
    bias: Array | int = NO_BIAS,
    add: bool = False,
    mode: int = SPREAD,
    block: int = 1024,
    threads: int | None = None,
) -> Call:
    """A product over fixed buffers, each with a leading axis of members (`right` may have one).

    `rows` are offsets into (out, left), `columns` into (out, right) and `terms` into (left, right).
    `bias` gives each row's starting value as an offset into `left`. Terms are taken `block` at a
    time, so that what neighbouring tiles share stays in the cache.
    """
    *addresses, tiles = tables(rows, columns, terms, bias)
    flat = [array.reshape(len(array), -1) for array in (out, left, right)]
    work = len(out) * vectors.LANES * prod(map(len, addresses))
    shares = np.array_split(tiles, threads or threads_for(work))
    return together(
        [partial(KERNELS[mode], *flat, *addresses, share, block, add) for share in shares]
    )


def tables(
    rows: tuple[Array, Array],
    columns: tuple[Array, Array],
    terms: tuple[Array, Array],
    bias: Array | int = NO_BIAS,
) -> Tables:
    """The offsets and the tiles as a kernel takes them."""
    by_row, by_column, by_term = (
        np.stack(np.broadcast_arrays(*offsets), axis=1).astype(np.intp)
        for offsets in ((*rows, bias), columns, terms)
    )
    return by_row, by_column, by_term, tiles_of(len(by_row), len(by_column))


def tiles_of(rows: int, columns: int) -> Array:
    """(first row, first column, index of shape) of tiles that cover the output exactly."""
    row, height = (each[:, None] for each in _even_cuts(rows, _TALLEST))
    column, width = _even_cuts(columns, WIDEST)
    grid = np.stack(np.broadcast_arrays(row, column, (height - 1) * WIDEST + width - 1), axis=-1)
    return np.ascontiguousarray(grid.swapaxes(0, 1), np.intp).reshape(-1, 3)


def _even_cuts(length: int, longest: int) -> tuple[Array, Array]:
    pieces = ceil(length / longest)
    edges = np.arange(pieces + 1) * length // pieces
    return edges[:-1], np.diff(edges)


def _emit_tile(builder: Any, shape: tuple[int, int], mode: int, operands: list[Any]) -> None:
    out, left, right, rows, columns, terms, term_count, add, first_block = operands
    height, width = shape
    zero = ir.VectorType(out.type.pointee, vectors.LANES)(None)

    def entry(table: Any, index: int) -> Any:
        return builder.load(builder.gep(table, [cgutils.intp_t(index)]))

    def at(pointer: Any, offset: Any) -> Any:
        return builder.gep(pointer, [offset])

    sums = {
        (r, c): cgutils.alloca_once_value(builder, zero)
        for r in range(height)
        for c in range(width)
    }
    has_bias = builder.icmp_signed("!=", entry(rows, 2), cgutils.intp_t(NO_BIAS))
    with builder.if_then(builder.and_(has_bias, first_block)):
        for (r, _), slot in sums.items():
            bias = builder.load(at(left, entry(rows, 3 * r + 2)))
            builder.store(vectors.emit_splat(builder, bias), slot)

    multiply_add = partial(vectors.emit_call, builder, "fmuladd")
    if mode == PAIRED:
        multiply_add = partial(vectors.emit_paired_multiply_add, builder)
    lefts = [at(left, entry(rows, 3 * r + 1)) for r in range(height)]
    rights = [at(right, entry(columns, 2 * c + 1)) for c in range(width)]
    with cgutils.for_range(builder, term_count) as loop:
        term = at(terms, builder.add(loop.index, loop.index))
        left_offset, right_offset = entry(term, 0), entry(term, 1)
        loaded = [vectors.emit_load(builder, at(column, right_offset)) for column in rights]
        for r, row in enumerate(lefts):
            if mode == LANE_SUM:
                factor = vectors.emit_load(builder, at(row, left_offset))
            else:
                factor = vectors.emit_splat(builder, builder.load(at(row, left_offset)))
            for c, vector in enumerate(loaded):
                builder.store(multiply_add(factor, vector, builder.load(sums[r, c])), sums[r, c])

    out_rows = [at(out, entry(rows, 3 * r)) for r in range(height)]
    out_columns = [entry(columns, 2 * c) for c in range(width)]
    with builder.if_else(add) as branches:
        for adding, branch in zip((True, False), branches, strict=True):
            with branch:
                for (r, c), slot in sums.items():
                    target, value = at(out_rows[r], out_columns[c]), builder.load(slot)
                    if mode == LANE_SUM:
                        value = vectors.emit_total(builder, value)
                    target = builder.bitcast(target, value.type.as_pointer())
                    if adding:
                        value = builder.fadd(value, builder.load(target, align=4))
                    builder.store(value, target, align=4)


@intrinsic
def tile(_: Any, mode: Any, arrays: Any, shape: Any, count: Any, add: Any, first: Any) -> Any:
    """One tile of the product, with unrolled code for each shape."""
    if not isinstance(mode, types.Literal):
        return None  # Numba asks again with the constant

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [
            vectors.data_of(context, builder, kind, array)
            for kind, array in zip(arrays, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        done = builder.append_basic_block()
        switch = builder.switch(values[2], done)
        for index, tile_shape in enumerate(_TILE_SHAPES):
            block = builder.append_basic_block()
            switch.add_case(index, block)
            builder.position_at_end(block)
            _emit_tile(builder, tile_shape, mode.literal_value, [*pointers, *values[3:]])
            builder.branch(done)
        builder.position_at_end(done)

    flag = types.boolean
    return types.void(mode, arrays, types.intp, types.intp, flag, flag), generate


def _product_kernel(mode: int) -> Callable[..., None]:
    def product(
        out: Array,
        left: Array,
        right: Array,
        rows: Array,
        columns: Array,
        terms: Array,
        tiles: Array,
        block: int,
        add: bool,
    ) -> None:
        for member in range(len(out)):
            mine = out[member], left[member], right[member % len(right)]
            for first in range(0, len(terms), block):
                count = min(block, len(terms) - first)
                for index in range(len(tiles)):
                    own = rows[tiles[index, 0]], columns[tiles[index, 1]], terms[first]
                    shape = tiles[index, 2]
                    tile(mode, mine + own, shape, count, add or first > 0, first == 0)

    product.__qualname__ += f"_{mode}"  # Numba names its cache files and symbols by this
    return kernel(product)


KERNELS = {mode: _product_kernel(mode) for mode in (SPREAD, PAIRED, LANE_SUM)}
