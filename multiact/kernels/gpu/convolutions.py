"""Direct convolutions on [members, channels, height, width, samples].

Libraries treat a pack as a grouped convolution, and are slow where a group has few channels. Here
the threads run along pixels and samples, so that the number of channels hardly matters.
"""

import triton.language as tl
from torch import Tensor

from multiact.kernels.gpu.launching import even_tile, kernel, lanes_for, launch, pieces
from multiact.kernels.gpu.sums import sum_rows

_MOST_CHANNELS = 8  # that one program works on
_VECTORS = 128  # of samples, that one program of `_slide` fills
_BYTES_OF_SUMS = 384  # that a thread of `_weight_gradient` keeps in its registers
_VECTORS_IN_A_PART, _THREADS = 1024, 32


Window = tuple[int, int, int]  # its size, stride and padding


def convolve(
    y: Tensor, x: Tensor, sources: Tensor, weight: Tensor, bias: Tensor | None, window: Window
) -> None:
    """Member m reads x[sources[m]]. `bias` lies beside `weight` in memory."""
    _launch_sliding(y, x, sources, weight, bias, window, backward=False)


def input_gradient(dx: Tensor, dy: Tensor, sources: Tensor, weight: Tensor, window: Window) -> None:
    _launch_sliding(dx, dy, sources, weight, None, window, backward=True)


def _launch_sliding(
    out: Tensor,
    source: Tensor,
    sources: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Window,
    backward: bool,
) -> None:
    members, channels, height, width, samples = out.shape
    lanes, tile = lanes_for(samples), even_tile(channels, _MOST_CHANNELS)
    blocks = pieces(height * width * samples // lanes, _VECTORS)
    launch(
        _slide,
        blocks * pieces(channels, tile),
        members,
        *(out, source, sources, weight, bias, weight.stride(0), samples // lanes),
        *(*out.shape[1:4], *source.shape[1:4], *window),
        BACKWARD=backward,
        TILE=tile,
        VECTORS=_VECTORS,
        LANES=lanes,
        warps=4 if backward else 1,
    )


@kernel
def _slide(
    out: tl.tensor,
    source: tl.tensor,
    sources: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    weight_stride: int,
    groups: int,  # of LANES samples
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SOURCE_CHANNELS: tl.constexpr,
    SOURCE_HEIGHT: tl.constexpr,
    SOURCE_WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BACKWARD: tl.constexpr,
    TILE: tl.constexpr,
    VECTORS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Each program fills TILE channels of `out`, at VECTORS places of LANES samples."""
    TILES: tl.constexpr = (CHANNELS + TILE - 1) // TILE
    member, first = tl.program_id(1).to(tl.int64), tl.program_id(0) % TILES * TILE
    vector = tl.program_id(0) // TILES * VECTORS + tl.arange(0, VECTORS)[:, None]
    lane, plane = tl.arange(0, LANES)[None, :], HEIGHT * WIDTH * groups
    # Places past the end repeat the last one, so that only the final store needs a mask for them.
    pixel, group = tl.minimum(vector, plane - 1) // groups, tl.minimum(vector, plane - 1) % groups
    source_plane = SOURCE_HEIGHT * SOURCE_WIDTH * groups * LANES
    source += tl.load(sources + member) * SOURCE_CHANNELS * source_plane
    weight += member * weight_stride

    sums = ()
    for _ in tl.static_range(TILE):
        sums += (tl.zeros((VECTORS, LANES), out.dtype.element_ty),)
    for line in range(SOURCE_CHANNELS * SIZE):
        other, i = line // SIZE, line % SIZE
        row, row_exists = _reached(pixel // WIDTH, i, SOURCE_HEIGHT, STRIDE, PADDING, BACKWARD)
        for j in tl.static_range(SIZE):
            column, exists = _reached(pixel % WIDTH, j, SOURCE_WIDTH, STRIDE, PADDING, BACKWARD)
            at = other * source_plane + ((row * SOURCE_WIDTH + column) * groups + group) * LANES
            if BACKWARD or PADDING > 0:
                values = tl.load(source + at + lane, row_exists & exists, other=0)
            else:
                values = tl.load(source + at + lane)
            grown = ()
            for index in tl.static_range(TILE):
                own = first + index if CHANNELS % TILE == 0 else min(first + index, CHANNELS - 1)
                pair = other * CHANNELS + own if BACKWARD else own * SOURCE_CHANNELS + other
                grown += (sums[index] + values * tl.load(weight + (pair * SIZE + i) * SIZE + j),)
            sums = grown
    for index in tl.static_range(TILE):
        own, total = first + index, sums[index]
        if bias is not None:
            total += tl.load(bias + member * weight_stride + own, own < CHANNELS)
        target = out + ((member * CHANNELS + own) * plane + vector) * LANES + lane
        tl.store(target, total, (vector < plane) & (own < CHANNELS))


@kernel
def _reached(
    place: tl.tensor,
    tap: tl.tensor,
    LENGTH: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tuple:
    """Along one axis, the place that a tap of the filter joins to `place`, and if there is one."""
    if BACKWARD:
        distance = place + PADDING - tap
        reached = distance // STRIDE
        exists = (distance >= 0) & (distance % STRIDE == 0) & (reached < LENGTH)
    else:
        reached = place * STRIDE + tap - PADDING
        exists = (reached >= 0) & (reached < LENGTH)
    return reached, exists


def weight_gradient(dw: Tensor, x: Tensor, sources: Tensor, dy: Tensor, window: Window) -> None:
    members, filters, height, width, samples = dy.shape
    lanes, taps = lanes_for(samples), dw[0, 0].numel()
    filter_tile = even_tile(filters, _MOST_CHANNELS)
    tap_tile = even_tile(taps, _BYTES_OF_SUMS // dw.itemsize // filter_tile)
    parts = pieces(height * width * samples // lanes, _VECTORS_IN_A_PART)
    partial_sums = dw.new_empty(members, filters, taps, parts)
    launch(
        _weight_gradient,
        parts * pieces(filters, filter_tile) * pieces(taps, tap_tile),
        members,
        *(partial_sums, x, sources, dy, samples // lanes, parts),
        *(*dy.shape[1:4], *x.shape[1:4], *window),
        FILTER_TILE=filter_tile,
        TAP_TILE=tap_tile,
        VECTORS=_THREADS,
        LANES=lanes,
        warps=1,
    )
    sum_rows(dw, partial_sums)


@kernel
def _weight_gradient(
    partial_sums: tl.tensor,
    x: tl.tensor,
    sources: tl.tensor,
    dy: tl.tensor,
    groups: int,
    parts: int,
    FILTERS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    X_HEIGHT: tl.constexpr,
    X_WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    FILTER_TILE: tl.constexpr,
    TAP_TILE: tl.constexpr,
    VECTORS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Each program sums a tile of the filters' taps over one part of the pixels and samples."""
    TAPS: tl.constexpr = CHANNELS * SIZE * SIZE
    TAP_TILES: tl.constexpr = (TAPS + TAP_TILE - 1) // TAP_TILE
    FILTER_TILES: tl.constexpr = (FILTERS + FILTER_TILE - 1) // FILTER_TILE
    member, program = tl.program_id(1).to(tl.int64), tl.program_id(0)
    first_tap = program % TAP_TILES * TAP_TILE
    first_filter = program // TAP_TILES % FILTER_TILES * FILTER_TILE
    part = program // (TAP_TILES * FILTER_TILES)
    lane, plane = tl.arange(0, LANES)[None, :], HEIGHT * WIDTH * groups
    share = tl.cdiv(plane, parts * VECTORS) * VECTORS
    x += tl.load(sources + member) * (CHANNELS * X_HEIGHT * X_WIDTH * groups * LANES)
    dy += member * (FILTERS * plane * LANES)

    sums = ()
    for _ in tl.static_range(TAP_TILE * FILTER_TILE):
        sums += (tl.zeros((VECTORS,), x.dtype.element_ty),)
    for start in range(part * share, min(part * share + share, plane), VECTORS):
        vector = start + tl.arange(0, VECTORS)[:, None]
        pixel, group = vector // groups, vector % groups
        gradients = ()
        for index in tl.static_range(FILTER_TILE):
            at = (min(first_filter + index, FILTERS - 1) * plane + vector) * LANES + lane
            gradients += (tl.load(dy + at, vector < plane, other=0),)
        top, left = pixel // WIDTH * STRIDE - PADDING, pixel % WIDTH * STRIDE - PADDING
        corner = x + ((top * X_WIDTH + left) * groups + group) * LANES + lane
        grown = ()
        for offset in tl.static_range(TAP_TILE):
            tap = min(first_tap + offset, TAPS - 1)
            channel, i, j = tap // (SIZE * SIZE), tap // SIZE % SIZE, tap % SIZE
            exists = vector < plane
            if PADDING > 0:
                exists &= (top + i >= 0) & (top + i < X_HEIGHT)
                exists &= (left + j >= 0) & (left + j < X_WIDTH)
            reach = ((channel * X_HEIGHT + i) * X_WIDTH + j) * groups * LANES
            values = tl.load(corner + reach, exists, other=0)
            for index in tl.static_range(FILTER_TILE):
                products = tl.sum(values * gradients[index], 1)
                grown += (sums[offset * FILTER_TILE + index] + products,)
        sums = grown
    for offset in tl.static_range(TAP_TILE):
        for index in tl.static_range(FILTER_TILE):
            own, tap = first_filter + index, first_tap + offset
            target = partial_sums + ((member * FILTERS + own) * TAPS + tap) * parts + part
            total = tl.sum(sums[offset * FILTER_TILE + index])
            tl.store(target, total, (own < FILTERS) & (tap < TAPS))
