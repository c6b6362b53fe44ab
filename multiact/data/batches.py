"""One epoch's batches, shuffled and augmented as each seed says."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multiact.data.resident import Data
from multiact.data.samples import Array
from multiact.spec.run import Training
from multiact.spec.streams import generator


def steps_per_epoch(samples: int, batch_size: int) -> int:
    # A last batch of one sample is left out: batch norm cannot train on it.
    lone_sample = samples > batch_size > 1 and samples % batch_size == 1
    return math.ceil(samples / batch_size) - lone_sample


class Batches:
    """Inputs are [seeds, samples, ...], and targets [members, samples]."""

    def __init__(
        self, data: Data, training: Training, seeds: Sequence[int], epoch: int, sources: Tensor
    ) -> None:
        """`sources` gives each member's position in `seeds`."""
        self.data, self.training, self.seeds, self.epoch = data, training, seeds, epoch
        count = len(data.train)
        order = self._drawn("order", lambda random: random.permutation(count))
        # Laid out step by step, so that a step's indices need no copy.
        size = training.batch_size
        full_steps = count // size
        by_step = order[:, : full_steps * size].unflatten(1, (full_steps, size)).transpose(0, 1)
        home = data.train.inputs.device
        self.order = [
            *by_step.contiguous().to(home),
            order[:, full_steps * size :].contiguous().to(home),
        ]
        targets = data.train.targets[order.to(data.device)][sources]
        self.targets = targets.split(training.batch_size, 1)
        if training.flip or training.crop:
            choices = [1 + training.flip, 2 * training.crop + 1, 2 * training.crop + 1]
            moves = self._drawn("augment", lambda random: random.integers(choices, size=(count, 3)))
            self.moves = moves.to(data.device).split(training.batch_size, 1)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        indices = self.order[step]
        inputs = self.data.train.inputs.index_select(0, indices.reshape(-1))
        if self.training.flip or self.training.crop:
            moves = self.moves[step].reshape(-1, 3)
            inputs = augmented(inputs.to(self.data.device), moves, self.training.crop)
        return self.data.scaled(inputs).view(*indices.shape, *inputs.shape[1:]), self.targets[step]

    def _drawn(self, purpose: str, draw: Callable[[np.random.Generator], Array]) -> Tensor:
        drawn = [draw(generator(seed, purpose, self.epoch)) for seed in self.seeds]
        return torch.from_numpy(np.stack(drawn))


def augmented(images: Tensor, moves: Tensor, margin: int) -> Tensor:
    """Pad by `margin`, then crop and flip each image by its row of (flip, top, left)."""
    count, channels, height, width = images.shape
    flip, top, left = moves[:, :, None].unbind(1)
    across = torch.arange(width, device=images.device)
    rows = top + torch.arange(height, device=images.device)
    columns = left + torch.where(flip == 1, width - 1 - across, across)
    pixels = rows[:, :, None] * (width + 2 * margin) + columns[:, None, :]
    padded = functional.pad(images, (margin,) * 4).flatten(2)
    return padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
