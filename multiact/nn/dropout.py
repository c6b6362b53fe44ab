"""Dropout whose masks follow the run's seed, whichever engine and device draws them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from multiact.nn.randomness import RANGE, key_of_pass, random_bits
from multiact.spec.streams import stream_key


def key_of_dropout(seed: int, position: int) -> int:
    return stream_key(seed, "dropout", position)


def dropped(x: Tensor, rate: float, keys: Tensor, pass_number: Tensor) -> Tensor:
    """Dropout on [members, ...], with a stream key for each member."""
    element = torch.arange(x[0].numel(), device=x.device)
    kept = random_bits(key_of_pass(keys, pass_number)[:, None], element) >= int(rate * RANGE)
    return x * kept.view(x.shape) / (1 - rate)


class KeyedDropout(nn.Module):
    """That of a layer list."""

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


class KeyedPass(TorchFunctionMode):
    """One training pass of a user's model, in which PyTorch's dropout draws as a pack does."""

    def __init__(self, seed: int, pass_number: int) -> None:
        self.seed, self.pass_number, self.calls = seed, pass_number, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.dropout:
            return func(*args, **kwargs or {})
        (x,), numbers = args, [key_of_dropout(self.seed, self.calls), self.pass_number]
        self.calls += 1
        key, pass_number = torch.tensor(numbers, device=x.device)
        result = dropped(x[None], kwargs["p"], key[None], pass_number)[0]
        return x.copy_(result) if kwargs["inplace"] else result
