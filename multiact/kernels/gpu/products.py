"""The matrix product of dense layers, in both directions."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from multiact.kernels.gpu.launching import kernel, lanes_for, launch, pieces


class _Tile(NamedTuple):
    rows: int
    columns: int
    terms: int
    warps: int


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
    precision = "tf32x3" if out.dtype == torch.float32 and _has_fast_tf32(out.device) else "ieee"
    if precision == "ieee" and not rounds and right.stride(2) != 1:
        right = right.contiguous()  # without tensor cores, a transposed operand triples the time
    left_flipped, right_flipped = left.stride(2) != 1, right.stride(2) != 1
    left_pitch = left.stride(2 if left_flipped else 1)
    right_pitch = right.stride(2 if right_flipped else 1)
    strides = out.stride(0), left.stride(0), right.stride(0), left_pitch, right_pitch
    rows, columns, terms, warps = _tile(height, depth, right_flipped, rounds)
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
    )


def _has_fast_tf32(device: torch.device) -> bool:
    """Whether three TF32 products beat one in float32, as they do on data-centre GPUs.

    Each operand is split into a leading part and a rest, and the sum is as accurate as float32's.
    """
    fast = [(8, 0), (9, 0), (10, 0)]
    return device.type == "cuda" and torch.cuda.get_device_capability(device) in fast


def _tile(height: int, depth: int, right_flipped: bool, rounds: bool) -> _Tile:
    """The fastest of those that were timed on an H100."""
    if height <= 16:
        return _Tile(16, 32, 16, warps=1)
    if height < 256 or depth < 64:
        return _Tile(32, 32, 16, warps=2)
    if rounds:
        return _Tile(128, 128, 32, warps=4)
    return _Tile(128, 64 if right_flipped else 32, 32, warps=4)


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
