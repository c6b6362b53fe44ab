"""What the fit loop needs of an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from multiact.data.resident import Split

Weights = dict[str, Tensor]
NOT_A_NUMBER = -1


@dataclass(frozen=True)
class Epoch:
    number: int
    rates: NDArray[np.float64]  # [members, steps]
    earlier_updates: NDArray[np.int64]  # of each member's optimizer, before this epoch


class Engine(Protocol):
    """Trains its members in step. What it hands out is a copy on the CPU."""

    def begin(self, epoch: Epoch) -> None: ...

    def train_step(self, step: int) -> None: ...

    def take_losses(self) -> list[float]:
        """Each member's loss, summed over the samples since the last call."""

    def gradient_norms(self) -> list[list[float]]:
        """Of each member's weight matrices and kernels, at the last step."""

    def predict(self, split: Split) -> NDArray[np.int64]:
        """[members, samples] of classes, or NOT_A_NUMBER."""

    def weights(self, member: int) -> Weights: ...

    def optimizer_state(self, member: int) -> Any: ...

    def restore(self, member: int, weights: Weights, optimizer_state: Any = None) -> None:
        """With no state, the optimizer starts afresh."""


def predicted_classes(logits: Sequence[Tensor]) -> NDArray[np.int64]:
    """From batches of [members, samples, classes]."""
    best, classes = torch.cat(list(logits), 1).max(-1)
    return torch.where(best.isfinite(), classes, NOT_A_NUMBER).cpu().numpy()


def mixed_precision(precision: str, device: torch.device) -> torch.autocast:
    # The cache of cast weights would go stale inside a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, precision == "bfloat16", cache_enabled=False)
