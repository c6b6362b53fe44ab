"""Which layers of a layer list read bfloat16.

Both engines ask here, so the rows of one comparison have the same arithmetic.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

_NARROWEST_DENSE = 64  # below this, rounding the operands costs what the product saves
WIDE_CHANNELS = 32  # from here on, libraries run a convolution at the speed of a matrix product


def reads_bfloat16(weight_shape: Sequence[int], precision: str, device: torch.device) -> bool:
    """For a dense layer or a convolution."""
    is_dense = len(weight_shape) == 2
    gains = min(weight_shape) >= _NARROWEST_DENSE if is_dense else weight_shape[1] >= WIDE_CHANNELS
    return precision == "bfloat16" and gains and multiplies_bfloat16(device)


def multiplies_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    from multiact.kernels.cpu.compiling import cpu_has

    return cpu_has("avx512bf16")


def mixed_precision(enabled: bool, device: torch.device) -> torch.autocast:
    # The cache of cast weights would go stale inside a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def round_products(model: nn.Module, precision: str) -> None:
    """Make a layer list in plain PyTorch round what a pack rounds."""
    for layer in model.modules():
        is_product = isinstance(layer, nn.Linear | nn.Conv2d)
        weight = layer.get_parameter("weight") if is_product else None
        if weight is not None and reads_bfloat16(weight.shape, precision, weight.device):
            vars(layer)["forward"] = partial(_in_bfloat16, layer)


def _in_bfloat16(layer: nn.Module, x: Tensor) -> Tensor:
    with mixed_precision(True, x.device):
        y: Tensor = type(layer).forward(layer, x)
    return y.float()
