"""Pooling over windows that do not overlap, on [members, channels, height, width, samples]."""

import triton.language as tl
from torch import Tensor

from multiact.kernels.gpu.activations import Palettes, mixture, rendered
from multiact.kernels.gpu.launching import kernel, lanes_for, launch, pieces

_ELEMENTS = 1024


def pool(
    y: Tensor, winners: Tensor | None, x: Tensor, size: int, ranked_by: Palettes | None
) -> None:
    """The mean, or with `winners` the first largest number of each window and its place there.

    With `ranked_by`, the largest number is the one that has the largest activation.
    """
    lanes, (members, channels, height, width, samples) = lanes_for(x.shape[-1]), x.shape
    palettes = ranked_by.arguments(x) if ranked_by else (None, None, None, None, 0, 0, channels)
    launch(
        _pool,
        pieces(y[0].numel(), _ELEMENTS),
        members,
        *(y, winners, x, *palettes, samples // lanes, height, width, size),
        RANK=rendered(ranked_by.graphs, backward=False) if ranked_by else None,
        VECTORS=_ELEMENTS // lanes,
        LANES=lanes,
    )


def unpool(dx: Tensor, winners: Tensor | None, dy: Tensor, size: int) -> None:
    lanes, (members, channels, height, width, samples) = lanes_for(dx.shape[-1]), dx.shape
    launch(
        _unpool,
        pieces(dx[0].numel(), _ELEMENTS),
        members,
        *(dy, winners, dx, samples // lanes, channels, height, width, size),
        VECTORS=_ELEMENTS // lanes,
        LANES=lanes,
    )


@kernel
def _pool(
    y: tl.tensor,
    winners: tl.tensor,
    x: tl.tensor,
    slots: tl.tensor,
    edges: tl.tensor,
    learnt: tl.tensor,
    blend: tl.tensor,
    learnt_stride: int,
    entries: int,
    channels: int,
    groups: int,  # of LANES samples
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    RANK: tl.constexpr,
    VECTORS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = HEIGHT // SIZE
    COLUMNS: tl.constexpr = WIDTH // SIZE
    member, first = tl.program_id(1).to(tl.int64), tl.program_id(0) * VECTORS
    vector, plane = first + tl.arange(0, VECTORS)[:, None], ROWS * COLUMNS * groups
    pixel, lane, inside = vector // groups, tl.arange(0, LANES)[None, :], vector < channels * plane
    channel, row, column = pixel // (ROWS * COLUMNS), pixel // COLUMNS % ROWS, pixel % COLUMNS
    corner = ((member * channels + channel) * HEIGHT + row * SIZE) * WIDTH + column * SIZE
    x += (corner * groups + vector % groups) * LANES + lane

    result = tl.zeros((VECTORS, LANES), y.dtype.element_ty)
    best, winner = result, tl.zeros((VECTORS, LANES), tl.int32)
    for place in range(SIZE * SIZE):
        value = tl.load(x + (place // SIZE * WIDTH + place % SIZE) * groups * LANES, inside)
        if winners is None:
            result += value / (SIZE * SIZE)
        else:
            rank = value
            if RANK is not None:
                tile = value, channel, first // plane, (first + VECTORS - 1) // plane
                palettes = slots, edges, learnt, blend, learnt_stride, entries, channels
                rank = mixture(*tile, value, y, plane, *palettes, RANK)
            wins = (place == 0) | (rank > best) | (rank != rank)  # NaN wins, as it does in PyTorch
            result, best = tl.where(wins, value, result), tl.where(wins, rank, best)
            winner = tl.where(wins, place, winner)
    at = (member * channels * plane + vector) * LANES + lane
    tl.store(y + at, result, inside)
    if winners is not None:
        tl.store(winners + at, winner, inside)


@kernel
def _unpool(
    dy: tl.tensor,
    winners: tl.tensor,
    dx: tl.tensor,
    groups: int,
    channels: int,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    VECTORS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = HEIGHT // SIZE
    COLUMNS: tl.constexpr = WIDTH // SIZE
    member, count = tl.program_id(1).to(tl.int64), channels * HEIGHT * WIDTH * groups
    vector = tl.program_id(0) * VECTORS + tl.arange(0, VECTORS)[:, None]
    pixel, lane, inside = vector // groups, tl.arange(0, LANES)[None, :], vector < count
    channel, row, column = pixel // (HEIGHT * WIDTH), pixel // WIDTH % HEIGHT, pixel % WIDTH
    window = ((member * channels + channel) * ROWS + row // SIZE) * COLUMNS + column // SIZE
    at = (window * groups + vector % groups) * LANES + lane
    covered = inside & (row < ROWS * SIZE) & (column < COLUMNS * SIZE)

    gradient = tl.load(dy + at, covered, other=0)
    if winners is None:
        gradient /= SIZE * SIZE
    else:
        place = row % SIZE * SIZE + column % SIZE
        gradient = tl.where(tl.load(winners + at, covered) == place, gradient, 0)
    tl.store(dx + (member * count + vector) * LANES + lane, gradient, inside)
