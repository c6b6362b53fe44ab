"""A small pre-norm transformer on patches of images or on characters."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiact.errors import InputError
from multiact.nn.blocks import Gated, Residual

_EMBEDDING_SPREAD = 0.02


class Transformer(nn.Module):
    """Its sites are the activations of its feed-forward layers, which are `ratio` times as wide.

    With a `vocab_size` it reads text, and each position sees only those up to its own.
    """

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
        vocab_size: int | None = None,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"{heads} heads cannot share a width of {width} evenly")
        self.patch, self.is_causal = patch, vocab_size is not None
        self.embedding: nn.Module
        if vocab_size is not None:
            self.embedding, (length,) = nn.Embedding(vocab_size, width), input_shape
            nn.init.normal_(self.embedding.weight, std=_EMBEDDING_SPREAD)
        elif len(input_shape) == 3:
            channels, *sides = input_shape
            self.embedding = nn.Linear(channels * patch**2, width)
            length = math.prod(math.ceil(side / patch) for side in sides)
        else:
            raise InputError(
                f"a transformer needs images or text, but gets {input_shape[0]} features"
            )
        self.positions = nn.Parameter(_EMBEDDING_SPREAD * torch.randn(length, width))
        self.blocks = nn.Sequential()
        for _ in range(depth):
            attention = Attention(width, heads, self.is_causal)
            for layer in attention, _feed_forward(width, ratio * width, gated):
                normed = nn.Sequential(nn.LayerNorm(width), layer)
                self.blocks.append(Residual(normed, nn.Identity()))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        embedded = self.embedding(inputs if self.is_causal else self._patches(inputs))
        tokens = self.norm(self.blocks(embedded + self.positions[: embedded.shape[1]]))
        outputs: Tensor = self.head(tokens if self.is_causal else tokens.mean(1))
        return outputs

    def _patches(self, images: Tensor) -> Tensor:
        size, (height, width) = self.patch, images.shape[2:]
        padded = functional.pad(images, (0, -width % size, 0, -height % size))
        return functional.pixel_unshuffle(padded, size).flatten(2).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, is_causal: bool) -> None:
        super().__init__()
        self.heads, self.is_causal = heads, is_causal
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        by_head = self.inward(tokens).unflatten(2, (3, self.heads, -1))
        queries, keys, values = (each.transpose(1, 2) for each in by_head.unbind(2))
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=self.is_causal
        )
        outputs: Tensor = self.outward(attended.transpose(1, 2).flatten(2))
        return outputs


def _feed_forward(width: int, hidden: int, gated: bool) -> nn.Module:
    if not gated:
        return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
    hidden = round(hidden * (2 * width + 1) / (3 * width + 2))  # for as many parameters
    gate = nn.Sequential(nn.Linear(width, hidden), nn.GELU())
    return nn.Sequential(Gated(gate, nn.Linear(width, hidden)), nn.Linear(hidden, width))
