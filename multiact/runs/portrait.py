"""A run's activations as the report shows them, stored so that it can do so without torch."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

INPUTS = np.linspace(-4, 4, 81)


class Curve(NamedTuple):
    """Each list has a number for each of INPUTS."""

    value: list[float]  # before training
    slope: list[float]
    learnt: dict[str, list[float]]  # the value after training, by site


@dataclass(frozen=True)
class Portrait:
    curves: dict[str, Curve]  # by palette entry
    seconds_per_step: float  # that the activations take in plain PyTorch

    def as_stored(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()

    @classmethod
    def from_stored(cls, content: bytes) -> Self:
        stored = json.loads(content)
        curves = {entry: Curve(*lists) for entry, lists in stored["curves"].items()}
        return cls(curves, stored["seconds_per_step"])
