"""What a search leaves on disk: a ledger of scores to resume from, and what it has found."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from multiact.disk.writing import write_whole, writing

SCREENED, PROMOTED, SHORTLISTED, FINALIST = "screened", "promoted", "shortlisted", "finalist"


class Tried(NamedTuple):
    """A candidate, at the furthest stage that it has reached. None is a run that diverged."""

    formula: str
    stage: str
    validation: float | None
    screening: float | None  # at the first stage, where all candidates can be compared
    size: int


class Finalist(NamedTuple):
    formula: str
    overrides: str  # that train it in any sweep
    code: str  # in plain PyTorch


@dataclass(frozen=True)
class Found:
    id: str  # of its ledger
    metric: str
    tried: list[Tried]  # in the order in which they were proposed
    finalists: list[Finalist]

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        tried = [Tried(*each) for each in stored["tried"]]
        return cls(
            stored["id"], stored["metric"], tried, [Finalist(*f) for f in stored["finalists"]]
        )


class Ledger:
    """A file for each round of trials. Their runs lie beside it only until it is written."""

    def __init__(self, output_dir: Path, search_id: str) -> None:
        self.folder = output_dir / "searches" / search_id

    def read(self, round_id: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError):  # a damaged round is trained again
            return dict(json.loads((self.folder / f"{round_id}.json").read_bytes()))
        return None

    def write(self, round_id: str, entry: Mapping[str, Any]) -> None:
        write_whole(self.folder / f"{round_id}.json", json.dumps(entry).encode())
        shutil.rmtree(self.folder / "runs", ignore_errors=True)

    def delete(self) -> None:
        with writing(self.folder), suppress(FileNotFoundError):
            shutil.rmtree(self.folder)
