"""Pooling over windows that do not overlap, on [members, channels, height, width, samples]."""

import triton.language as tl
from torch import Tensor

from multiact.kernels.gpu.launching import kernel, lanes_for, launch, pieces

_ELEMENTS = 1024


def pool(y: Tensor, winners: Tensor | None, x: Tensor, size: int) -> None:
    """The mean, or with `winners` the maximum and the place in its window where it first stands."""
    _launch(_pool, y, y, winners, x, size)


def unpool(dx: Tensor, winners: Tensor | None, dy: Tensor, size: int) -> None:
    _launch(_unpool, dx, dy, winners, dx, size)


def _launch(
    function: object, out: Tensor, small: Tensor, winners: Tensor | None, large: Tensor, size: int
) -> None:
    lanes = lanes_for(out.shape[-1])
    launch(
        function,
        pieces(out[0].numel(), _ELEMENTS),
        len(out),
        *(small, winners, large, out.shape[-1] // lanes, *large.shape[1:4], size),
        VECTORS=_ELEMENTS // lanes,
        LANES=lanes,
    )


@kernel
def _pool(
    y: tl.tensor,
    winners: tl.tensor,
    x: tl.tensor,
    groups: int,  # of LANES samples
    channels: int,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    VECTORS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = HEIGHT // SIZE
    COLUMNS: tl.constexpr = WIDTH // SIZE
    member, count = tl.program_id(1).to(tl.int64), channels * ROWS * COLUMNS * groups
    vector = tl.program_id(0) * VECTORS + tl.arange(0, VECTORS)[:, None]
    pixel, lane, inside = vector // groups, tl.arange(0, LANES)[None, :], vector < count
    channel, row, column = pixel // (ROWS * COLUMNS), pixel // COLUMNS % ROWS, pixel % COLUMNS
    corner = ((member * channels + channel) * HEIGHT + row * SIZE) * WIDTH + column * SIZE
    x += (corner * groups + vector % groups) * LANES + lane

    result, winner = tl.load(x, inside), tl.zeros((VECTORS, LANES), tl.int32)
    for place in range(1, SIZE * SIZE):
        value = tl.load(x + (place // SIZE * WIDTH + place % SIZE) * groups * LANES, inside)
        if winners is None:
            result += value
        else:
            wins = (value > result) | (value != value)  # NaN wins, as it does in PyTorch
            result, winner = tl.where(wins, value, result), tl.where(wins, place, winner)
    at = (member * count + vector) * LANES + lane
    if winners is None:
        result /= SIZE * SIZE
    else:
        tl.store(winners + at, winner, inside)
    tl.store(y + at, result, inside)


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
