"""Which layers of a layer list read bfloat16.

Both engines ask here, so the rows of one comparison have the same arithmetic.
"""

import torch
from torch import nn

_NARROWEST_DENSE = 64  # below this, rounding the operands costs what the product saves
WIDE_CHANNELS = 32  # from here on, libraries run a convolution at the speed of a matrix product


def reads_bfloat16(layer: nn.Module, precision: str, device: torch.device) -> bool:
    if isinstance(layer, nn.Linear):
        gains = min(layer.in_features, layer.out_features) >= _NARROWEST_DENSE
    else:
        gains = isinstance(layer, nn.Conv2d) and layer.in_channels >= WIDE_CHANNELS
    return precision == "bfloat16" and gains and multiplies_bfloat16(device)


def multiplies_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    from multiact.kernels.cpu.compiling import cpu_has

    return cpu_has("avx512bf16")


def mixed_precision(enabled: bool, device: torch.device) -> torch.autocast:
    # The cache of cast weights would go stale inside a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def through_layers(model: nn.Sequential, x: torch.Tensor, precision: str) -> torch.Tensor:
    """A layer list's forward pass in plain PyTorch."""
    for layer in model:
        if reads_bfloat16(layer, precision, x.device):
            with mixed_precision(True, x.device):
                x = layer(x).float()
        else:
            x = layer(x)
    return x
