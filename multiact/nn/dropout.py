"""Dropout whose masks follow the run's seed, whichever engine and device draws them."""

import torch
from torch import Tensor, nn

from multiact.nn.randomness import RANGE, random_bits


def dropped(x: Tensor, rate: float, keys: Tensor, pass_number: Tensor) -> Tensor:
    """Dropout on [members, ...], with a stream key for each member."""
    key_of_pass = keys + random_bits(keys, pass_number) * 2**20
    element = torch.arange(x[0].numel(), device=x.device)
    kept = random_bits(key_of_pass[:, None], element) >= int(rate * RANGE)
    return x * kept.view(x.shape) / (1 - rate)


class KeyedDropout(nn.Module):
    key: Tensor
    passes: Tensor

    def __init__(self, rate: float, key: int) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("key", torch.tensor(key))
        self.register_buffer("passes", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        output = dropped(x[None], self.rate, self.key[None], self.passes)[0]
        self.passes += 1
        return output
