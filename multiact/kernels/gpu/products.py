"""The matrix product of dense layers, in both directions."""

import torch
import triton.language as tl
from torch import Tensor

from multiact.kernels.gpu.launching import kernel, lanes_for, launch, pieces

TUNE: dict = {}


def multiply(
    out: Tensor,
    left: Tensor,
    right: Tensor,
    sources: Tensor,
    bias: Tensor | None = None,
    rounds: bool = False,
) -> None:
    """out[m] = left[m] @ right[sources[m]] + bias[m], with the operands in bfloat16 if it `rounds`.

    Either operand may be the transpose of a contiguous matrix. `bias` lies beside `left` in memory.
    """
    members, height, width = out.shape
    depth = left.shape[2]
    left_flipped, right_flipped = left.stride(2) != 1, right.stride(2) != 1
    left_pitch = left.stride(2 if left_flipped else 1)
    right_pitch = right.stride(2 if right_flipped else 1)
    strides = out.stride(0), left.stride(0), right.stride(0), left_pitch, right_pitch
    rows, columns, terms, warps, precision, stages = TUNE.get("tile") or _tile(height, width, out.dtype, rounds)
    launch(
        _multiply,
        pieces(height, rows) * pieces(width, columns),
        members,
        *(out, left, right, sources, bias, *strides, height, width, depth),
        LEFT_FLIPPED=left_flipped,
        RIGHT_FLIPPED=right_flipped,
        LANES=lanes_for(*strides, width),
        ROUNDS=rounds,
        ROWS=rows,
        COLUMNS=columns,
        TERMS=terms,
        PRECISION=precision,
        warps=warps,
        num_stages=stages,
    )


def _tile(height: int, width: int, dtype: torch.dtype, rounds: bool) -> tuple:
    return (16 if height <= 16 else 64), (32 if width <= 32 else 64), 16, 4, "ieee", 3


@kernel
def _multiply(
    out: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    sources: tl.tensor,
    bias: tl.tensor,
    out_stride: int,
    left_stride: int,
    right_stride: int,
    left_pitch: int,
    right_pitch: int,
    height: int,
    width: int,
    depth: int,
    LEFT_FLIPPED: tl.constexpr,
    RIGHT_FLIPPED: tl.constexpr,
    LANES: tl.constexpr,
    ROUNDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TERMS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    # These change no value. They tell the compiler that it may load LANES numbers at once.
    out_stride, width = out_stride // LANES * LANES, width // LANES * LANES
    left_stride, left_pitch = left_stride // LANES * LANES, left_pitch // LANES * LANES
    right_stride, right_pitch = right_stride // LANES * LANES, right_pitch // LANES * LANES
    if LEFT_FLIPPED:
        height = height // LANES * LANES
    else:
        depth = depth // LANES * LANES

    member, across = tl.program_id(1).to(tl.int64), tl.cdiv(width, COLUMNS)
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    left += member * left_stride
    right += tl.load(sources + member) * right_stride
    sums = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    for first in range(0, depth, TERMS):
        term = first + tl.arange(0, TERMS)
        along, down = term[None, :], term[:, None]
        left_at = along * left_pitch + row if LEFT_FLIPPED else row * left_pitch + along
        right_at = column * right_pitch + down if RIGHT_FLIPPED else down * right_pitch + column
        a = tl.load(left + left_at, (row < height) & (along < depth), other=0)
        b = tl.load(right + right_at, (down < depth) & (column < width), other=0)
        if ROUNDS:
            sums = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), sums)
        else:
            sums = tl.dot(a, b, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    if bias is not None:
        sums += tl.load(bias + member * left_stride + row, row < height)
    inside = (row < height) & (column < width)
    tl.store(out + member * out_stride + row * width + column, sums, inside)
