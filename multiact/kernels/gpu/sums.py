"""Sums along rows, for the gradients of biases and to finish sums that were taken in parts."""

import triton.language as tl
from torch import Tensor

from multiact.kernels.gpu.launching import kernel, launch, pieces

_ELEMENTS = 2048


def sum_rows(out: Tensor, x: Tensor) -> None:
    """`out` is [members, ...], and `x` is contiguous, with a row for each of its elements."""
    members, rows = len(out), out[0].numel()
    length = x[0].numel() // rows
    columns = 32 if length <= 512 else _ELEMENTS
    height = _ELEMENTS // columns
    sizes = out.stride(0), rows, length
    launch(_sum_rows, pieces(rows, height), members, out, x, *sizes, ROWS=height, COLUMNS=columns)


@kernel
def _sum_rows(
    out: tl.tensor,
    x: tl.tensor,
    out_stride: int,
    rows: int,
    length: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    member = tl.program_id(1).to(tl.int64)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    starts = x + (member * rows + row[:, None]) * length
    totals = tl.zeros((ROWS, COLUMNS), x.dtype.element_ty)
    for first in range(0, length, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        totals += tl.load(starts + column, (row[:, None] < rows) & (column < length), other=0)
    tl.store(out + member * out_stride + row, tl.sum(totals, 1), row < rows)
