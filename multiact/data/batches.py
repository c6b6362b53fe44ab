"""One epoch's batches, shuffled and augmented as each seed says."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multiact.data.resident import Data
from multiact.data.samples import Array
from multiact.randomness import generator
from multiact.spec.run import Training


def steps_per_epoch(samples: int, batch_size: int) -> int:
    # A last batch of one sample is left out: batch norm cannot train on it.
    lone_sample = samples > batch_size > 1 and samples % batch_size == 1
    return -(-samples // batch_size) - lone_sample


class Batches:
    """Batches are [seeds, samples, ...], with one row for all when the seeds are equal."""

    def __init__(self, data: Data, training: Training, seeds: Sequence[int], epoch: int) -> None:
        self.data, self.training = data, training
        self.seeds, self.epoch = seeds[:1] if len(set(seeds)) == 1 else seeds, epoch
        count = len(data.train)
        order = self._drawn("order", lambda random: random.permutation(count))
        self.order = order.to(data.train.inputs.device).split(training.batch_size, 1)
        self.labels = data.train.labels[order.to(data.device)].split(training.batch_size, 1)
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
        return self.data.scaled(inputs).view(*indices.shape, *inputs.shape[1:]), self.labels[step]

    def _drawn(self, purpose: str, draw: Callable[[np.random.Generator], Array]) -> Tensor:
        by_seed = {seed: draw(generator(seed, purpose, self.epoch)) for seed in set(self.seeds)}
        return torch.from_numpy(np.stack([by_seed[seed] for seed in self.seeds]))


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
