"""A run's activations as the report shows them, stored so that it can do so without torch."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

INPUTS = np.linspace(-4, 4, 81)


class Curve(NamedTuple):
    """Each list has a number for each of INPUTS."""

    value: list[float]  # before training
    slope: list[float]
    learnt: dict[str, list[float]]  # the value after training, by site


class Health(NamedTuple):
    """Shares of one site's units, after training."""

    dead: float  # with no slope and no output, for every input
    saturated: float  # with no slope for nearly every input, though they have an output


@dataclass(frozen=True)
class Portrait:
    curves: dict[str, Curve]  # by palette entry
    seconds_per_step: float  # that the activations take in plain PyTorch
    health: list[Health] = field(default_factory=list)  # by site, if this run was examined

    def as_stored(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()

    @classmethod
    def from_stored(cls, content: bytes) -> Self:
        stored = json.loads(content)
        curves = {entry: Curve(*lists) for entry, lists in stored["curves"].items()}
        health = [Health(*shares) for shares in stored.get("health", [])]
        return cls(curves, stored["seconds_per_step"], health)
