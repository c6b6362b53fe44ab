"""The products that kernels can do: dense layers, and convolutions with square windows."""

from collections.abc import Sequence
from typing import NamedTuple

from multiact.engines import layers


class Window(NamedTuple):
    size: int
    stride: int
    padding: int


def window_of(layer: layers.Layer, weight_shape: Sequence[int] | None) -> Window | None:
    """A dense layer is the convolution of a 1×1 image. None for any other layer."""
    if isinstance(layer, layers.Dense):
        return Window(1, 1, 0) if len(layer.shape) == 1 else None
    if not isinstance(layer, layers.Convolution) or weight_shape is None:
        return None
    *_, height, width = weight_shape
    by_name = {"valid": 0, "same": height // 2 if height % 2 else None}
    padding = by_name[layer.padding] if isinstance(layer.padding, str) else layer.padding
    is_even = height == width and isinstance(layer.stride, int) and isinstance(padding, int)
    return Window(height, layer.stride, padding) if is_even and layer.dilation == 1 else None  # type: ignore[arg-type]
