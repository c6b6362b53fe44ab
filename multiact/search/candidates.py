"""What a search needs of the things that it tries."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

Item = TypeVar("Item")


@dataclass(frozen=True)
class Candidate:
    name: str  # of its row
    size: int = field(compare=False)
    genes: Any = field(compare=False)  # which only its space understands
    scheme: dict[str, Any] = field(compare=False)  # the settings that make it
    shape: int | None = field(default=None, compare=False)  # which it shares with its near kin


class Space(Protocol):
    starts: list[Candidate]  # that the user wants tried first

    def drawn(self, random: np.random.Generator) -> Candidate | None:
        """None is a draw that has come to nothing."""

    def bred(
        self, random: np.random.Generator, parent: Candidate, mate: Candidate
    ) -> Candidate | None: ...

    def new_among(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that are worth training, and unlike any that it has returned before."""

    def overrides(self, candidate: Candidate) -> list[str]: ...

    def code(self, candidate: Candidate, name: str) -> str:
        """Python that defines `name`, and needs only `torch`."""


def picked(random: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(random.integers(len(items)))]
