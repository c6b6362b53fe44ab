"""Which formulas are near kin, so that one shape cannot take over a search."""

from collections.abc import Sequence

import numpy as np

from multiact.tasks.task import Array

_LEAST_LIKENESS = 0.98  # as a cosine. The slopes of ReLU and GELU have 0.97


class Shapes:
    """A shape is known by the slopes of its first formula, whatever their size and sign."""

    def __init__(self) -> None:
        self.known: Array | None = None  # a row of length 1 for each shape

    def number_of(self, slopes: Sequence[float]) -> int:
        """They are taken evenly around 0, so reversed they are those of the mirror image."""
        direction = np.array(slopes) / (np.linalg.norm(slopes) or 1)
        if self.known is None:
            self.known = direction[None]
            return 0
        likeness = np.abs(self.known @ np.stack([direction, direction[::-1]], axis=1)).max(axis=1)
        if likeness.max() >= _LEAST_LIKENESS:
            return int(likeness.argmax())
        self.known = np.vstack([self.known, direction])
        return len(self.known) - 1
