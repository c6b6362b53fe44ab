"""A small pre-norm transformer on patches of images."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiact.errors import InputError
from multiact.nn.blocks import Gated, Residual


class Transformer(nn.Module):
    """Its sites are the activations of its feed-forward layers, which are `ratio` times as wide."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        width: int,
        depth: int,
        heads: int,
        patch: int,
        ratio: int,
        gated: bool = False,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise InputError(f"a transformer needs images, but gets {input_shape[0]} features")
        if width % heads:
            raise InputError(f"{heads} heads cannot share a width of {width} evenly")
        channels, *sides = input_shape
        self.patch = patch
        self.embedding = nn.Linear(channels * patch**2, width)
        patches = math.prod(math.ceil(side / patch) for side in sides)
        self.positions = nn.Parameter(0.02 * torch.randn(patches, width))
        self.blocks = nn.Sequential()
        for _ in range(depth):
            for layer in Attention(width, heads), _feed_forward(width, ratio * width, gated):
                normed = nn.Sequential(nn.LayerNorm(width), layer)
                self.blocks.append(Residual(normed, nn.Identity()))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        size, (height, width) = self.patch, images.shape[2:]
        padded = functional.pad(images, (0, -width % size, 0, -height % size))
        patches = functional.pixel_unshuffle(padded, size).flatten(2).transpose(1, 2)
        tokens = self.blocks(self.embedding(patches) + self.positions)
        outputs: Tensor = self.head(self.norm(tokens).mean(1))
        return outputs


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        by_head = self.inward(tokens).unflatten(2, (3, self.heads, -1))
        queries, keys, values = (each.transpose(1, 2) for each in by_head.unbind(2))
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        outputs: Tensor = self.outward(attended.transpose(1, 2).flatten(2))
        return outputs


def _feed_forward(width: int, hidden: int, gated: bool) -> nn.Module:
    if not gated:
        return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
    hidden = round(hidden * (2 * width + 1) / (3 * width + 2))  # for as many parameters
    gate = nn.Sequential(nn.Linear(width, hidden), nn.GELU())
    return nn.Sequential(Gated(gate, nn.Linear(width, hidden)), nn.Linear(hidden, width))
