"""The transforms of Winograd's F(4×4, 3×3), each along the rows of a patch and then its columns.

Images are [groups, channels, height, width, lanes], and a patch is (group, top, left). Transformed
patches are [places, channels × pitch], and `spare` holds one between its two passes.
"""

from typing import Any

import numpy as np

from multiact.kernels.cpu.compiling import inlined, kernel
from multiact.kernels.cpu.layout import Array
from multiact.kernels.cpu.vectors import LANES, load, store, zeros

SIDE, SPAN, PLACES = 4, 6, 36  # of a patch of outputs, of its inputs, and of their transform
_IN_24THS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
OF_FILTERS = np.array(_IN_24THS) / 24


@kernel
def transform_inputs(
    places: Array, x: Array, patches: Array, padding: int, pitch: int, spare: Array
) -> None:
    stride = places.shape[1]
    for channel in range(x.shape[1]):
        for index in range(len(patches)):
            plane = x[patches[index, 0], channel]
            top, left = patches[index, 1] - padding, patches[index, 2] - padding
            for row in range(SPAN):
                _store_six(
                    spare, row * LANES, SPAN * LANES, _of_inputs(_line(plane, top + row, left))
                )
            for column in range(SPAN):
                line = _of_inputs(_load_six(spare, column * SPAN * LANES, LANES))
                _store_six(
                    places, column * stride + channel * pitch + index * LANES, SPAN * stride, line
                )


@kernel
def transform_gradients(places: Array, dy: Array, patches: Array, pitch: int, spare: Array) -> None:
    stride = places.shape[1]
    for channel in range(dy.shape[1]):
        for index in range(len(patches)):
            plane, top, left = dy[patches[index, 0], channel], patches[index, 1], patches[index, 2]
            for row in range(SIDE):
                _store_six(
                    spare, row * LANES, SPAN * LANES, _of_gradients(_line(plane, top + row, left))
                )
            for column in range(SPAN):
                line = _of_gradients(_load_six(spare, column * SPAN * LANES, LANES))
                _store_six(
                    places, column * stride + channel * pitch + index * LANES, SPAN * stride, line
                )


@kernel
def transform_outputs(
    y: Array, places: Array, patches: Array, bias: Array, pitch: int, spare: Array
) -> None:
    stride, (height, width) = places.shape[1], y.shape[2:4]
    for channel in range(y.shape[1]):
        for index in range(len(patches)):
            plane, top, left = y[patches[index, 0], channel], patches[index, 1], patches[index, 2]
            for column in range(SPAN):
                line = _of_outputs(
                    _load_six(
                        places, column * stride + channel * pitch + index * LANES, SPAN * stride
                    )
                )
                for row in range(SIDE):
                    store(spare, (row * SPAN + column) * LANES, line[row])
            for row in range(min(SIDE, height - top)):
                line = _of_outputs(_load_six(spare, row * SPAN * LANES, LANES))
                for column in range(SIDE):
                    if left + column < width:
                        store(
                            plane,
                            ((top + row) * width + left + column) * LANES,
                            line[column] + bias[channel],
                        )


@inlined
def _of_inputs(line: Any) -> Any:
    a, b, c, d, e, f = line
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    return 4 * (a - c) + near, even + odd, even - odd, near + far, near - far, f - d - 2 * far


@inlined
def _of_outputs(line: Any) -> Any:
    a, b, c, d, e, f = line
    inner_sum, inner_gap, outer_sum, outer_gap = b + c, b - c, d + e, d - e
    return (
        a + inner_sum + outer_sum,
        inner_gap + 2 * outer_gap,
        inner_sum + 4 * outer_sum,
        inner_gap + 8 * outer_gap + f,
    )


@inlined
def _of_gradients(line: Any) -> Any:
    """The transpose of `_of_outputs`. It reads only the first four."""
    a, b, c, d = line[:SIDE]
    even, odd, far_even, far_odd = a + c, b + d, a + 4 * c, 2 * b + 8 * d
    return a, even + odd, even - odd, far_even + far_odd, far_even - far_odd, d


@inlined
def _line(plane: Array, row: int, left: int) -> Any:
    """Six pixels from `left` on. Those outside the plane are 0."""
    height, width, _ = plane.shape
    if 0 <= row < height and left >= 0 and left + SPAN <= width:
        return _load_six(plane, (row * width + left) * LANES, LANES)
    return (
        _pixel(plane, row, left),
        _pixel(plane, row, left + 1),
        _pixel(plane, row, left + 2),
        _pixel(plane, row, left + 3),
        _pixel(plane, row, left + 4),
        _pixel(plane, row, left + 5),
    )


@inlined
def _pixel(plane: Array, row: int, column: int) -> Any:
    height, width, _ = plane.shape
    is_inside = 0 <= row < height and 0 <= column < width
    return load(plane, (row * width + column) * LANES) if is_inside else zeros(plane)


@inlined
def _load_six(array: Array, at: int, step: int) -> Any:
    return (
        load(array, at),
        load(array, at + step),
        load(array, at + 2 * step),
        load(array, at + 3 * step),
        load(array, at + 4 * step),
        load(array, at + 5 * step),
    )


@inlined
def _store_six(array: Array, at: int, step: int, line: Any) -> None:
    for index in range(SPAN):
        store(array, at + index * step, line[index])
