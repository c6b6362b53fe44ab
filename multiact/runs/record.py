"""A stored run: its folder, read and verified."""

import io
import json
import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from multiact.errors import InputError
from multiact.runs.portrait import Portrait
from multiact.spec.base import digest
from multiact.tasks.kinds import TASKS
from multiact.tasks.metrics import SPLITS, Metric
from multiact.tasks.task import Answers, Task

FORMAT = 2
CONFIG, RESULT, HISTORY = "config.json", "result.json", "history.csv"
PREDICTIONS, PLANE, WEIGHTS = "predictions.npy", "plane.npy", "weights.pt"
LOSSES, PORTRAIT = "losses.npy", "activations.json"
_VERIFIED_WHEN_READ = (WEIGHTS, PORTRAIT)  # which most commands never do
Status = Literal["done", "diverged", "failed"]


class DamagedRun(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged or missing")


@dataclass(frozen=True)
class Site:
    """The activations of one site, and how many units each had at the first pass."""

    palette: list[str]
    sizes: list[int]
    redraws: bool


@dataclass(frozen=True)
class Result:
    """What came of a run. The defaults are those of one that failed."""

    status: Status
    error: str | None = None
    scores: dict[str, float] = field(default_factory=dict)  # by column, such as `test_loss`
    parameters: int | None = None
    epochs: int | None = None
    seconds: float | None = None
    task: str = "classification"
    classes: int = 0  # or targets
    samples: dict[str, int] = field(default_factory=dict)  # by split
    sites: list[Site] = field(default_factory=list)
    network: str | None = None  # the same for runs that are the same computation
    device: str | None = None
    engine: str | None = None
    method: str | None = None
    generation: int = 0  # how many reruns lie behind it
    versions: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None

    def as_stored(self) -> dict[str, Any]:
        """In result.json, scores stand beside the other fields."""
        stored = asdict(self)
        scores: dict[str, Any] = stored.pop("scores")
        return stored | scores

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        is_score = [key for key in stored if key.partition("_")[0] in SPLITS]
        known["scores"] = {key: stored[key] for key in is_score if stored[key] is not None}
        known["sites"] = [Site(**site) for site in stored.get("sites", [])]
        return cls(**known)


class History(NamedTuple):
    """Each has a row for each epoch."""

    epochs: NDArray[np.float64]
    rates: NDArray[np.float64]
    losses: NDArray[np.float64]
    validation: NDArray[np.float64]
    gradient_norms: NDArray[np.float64]  # with a column for each layer


@dataclass(frozen=True)
class Record:
    id: str
    experiment_id: str
    seed: int
    settings: dict[str, Any]
    result: Result
    folder: Path
    checksums: dict[str, int] = field(default_factory=dict)  # of its files

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / RESULT).read_bytes())
            version, checksum = stored["format"], stored.pop("checksum")
        except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
            raise DamagedRun(folder / RESULT) from None
        if checksum != digest(stored):
            raise DamagedRun(folder / RESULT)
        if version > FORMAT:
            raise InputError(f"{folder} has store format {version}: upgrade multiact to read it")
        sums = stored["files"]
        names = [name for name in sums if name not in _VERIFIED_WHEN_READ]
        files = {name: _verified(folder / name, sums[name]) for name in names}
        settings = json.loads(files[CONFIG])
        seed, result = settings.pop("seed"), Result.from_stored(stored)
        return cls(stored["run_id"], stored["experiment_id"], seed, settings, result, folder, sums)

    @property
    def failed(self) -> bool:
        return self.result.status == "failed"

    @property
    def task(self) -> Task:
        return TASKS[self.result.task](self.result.classes)

    def score(self, split: str, metric: Metric | None = None) -> float | None:
        """By default, in the task's own metric."""
        return self.result.scores.get((metric or self.task.metric).column(split))

    def is_lost(self, split: str, metric: Metric) -> bool:
        """Whether it has diverged, in training or only on this split's samples."""
        return self.result.status == "diverged" or not math.isfinite(self.score(split, metric) or 0)

    def has(self, name: str) -> bool:
        return name in self.checksums

    def read(self, name: str) -> io.BytesIO:
        return io.BytesIO(_verified(self.folder / name, self.checksums[name]))

    def test_answers(self, with_losses: bool = False) -> Answers:
        predictions, targets = np.load(self.read(PREDICTIONS))
        return Answers(predictions, targets, np.load(self.read(LOSSES)) if with_losses else None)

    def plane(self) -> NDArray[Any]:
        return np.asarray(np.load(self.read(PLANE)))

    def portrait(self) -> Portrait | None:
        """Only figures need it, so a run is whole without one."""
        with suppress(DamagedRun):
            if self.has(PORTRAIT):
                return Portrait.from_stored(self.read(PORTRAIT).read())
        return None

    def history(self) -> History:
        table = np.loadtxt(self.read(HISTORY), delimiter=",", skiprows=1, ndmin=2)
        return History(table[:, 0], table[:, 1], table[:, 2], table[:, 3], table[:, 4:])


def _verified(path: Path, checksum: int) -> bytes:
    with suppress(FileNotFoundError, IsADirectoryError):
        content = path.read_bytes()
        if zlib.crc32(content) == checksum:
            return content
    raise DamagedRun(path)
