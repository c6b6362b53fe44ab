"""The three generated two-class problems, on the square from −1 to 1."""

import numpy as np

from multiact.data.samples import Array, Labelled
from multiact.spec.streams import generator

NAMES = ("monaco", "cross", "japan")
_TRAINING_POINTS, _TEST_POINTS = 800, 200
_DISC_RADIUS = 0.6


def generate(name: str, seed: int) -> tuple[Labelled, Labelled]:
    points = generator(seed, "flag").uniform(-1, 1, (_TRAINING_POINTS + _TEST_POINTS, 2))
    x, y = points.T
    colours = {"monaco": y > 0, "cross": x * y > 0, "japan": np.hypot(x, y) < _DISC_RADIUS}[name]
    cut = _TRAINING_POINTS
    return (points[:cut], colours[:cut]), (points[cut:], colours[cut:])


def plane(side: int = 64) -> Array:
    """A grid over the square, row by row from the bottom, for drawing decision boundaries."""
    axis = np.linspace(-1, 1, side, dtype=np.float32)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
