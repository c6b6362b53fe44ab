"""What a worker is asked, and what it says. Imports no torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from multiact.runs.reruns import Rerun
from multiact.runs.store import Store
from multiact.spec.methods import Method
from multiact.spec.options import Options
from multiact.spec.run import Experiment, Run

UNKNOWN_GPU = "cuda"  # as a device to plan for: one on another machine


class Twins(NamedTuple):
    """Runs that are the very same computation under different names, and so train once."""

    network: str
    trainee: Run  # which trains for them, even if it is stored already
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Pack:
    """The unit of work that goes to a worker."""

    members: tuple[Twins, ...]
    method: Method
    kind: str  # the same for packs that differ in their members alone
    cost: float  # of one member, in rough seconds: for ordering, and for the time left
    threads: int = 1

    @property
    def runs(self) -> list[Run]:
        return [run for twins in self.members for run in twins.runs]

    def parts(self, size: int) -> list["Pack"]:
        starts = range(0, len(self.members), size)
        return [replace(self, members=self.members[start : start + size]) for start in starts]

    def keeping(self, run_ids: Collection[str]) -> "Pack":
        kept = [
            twins._replace(runs=tuple(run for run in twins.runs if run.id in run_ids))
            for twins in self.members
        ]
        return replace(self, members=tuple(twins for twins in kept if twins.runs))


@dataclass(frozen=True)
class Plan:
    packs: list[Pack]
    devices: list[str]  # one for each worker
    failures: dict[str, str] = field(default_factory=dict)  # of runs that cannot even start
    worker_bytes: int = 0  # a generous guess at the memory that one worker needs
    notes: Sequence[str] = ()  # for the log
    metrics: Collection[str] = ()  # that the tasks have, if all of them were looked at


@dataclass(frozen=True)
class Terms:
    """What was settled at launch, and holds for every process that trains for a sweep."""

    options: Options
    rerun: Rerun | None = None
    files: dict[Path, str] = field(default_factory=dict)  # the hashes of the user's code
    are_trials: bool = False  # of a search, which get a validation score and nothing else

    def store(self) -> Store:
        return Store(self.options.output_dir, self.options.save_weights, self.rerun)


class IdentifyRequest(NamedTuple):
    experiments: Sequence[Experiment]
    data_dir: Path


class Mark(NamedTuple):
    """Of a formula."""

    function: str  # the same for every spelling
    slopes: list[float]  # where most inputs lie, evenly around 0


class MarksRequest(NamedTuple):
    formulas: Sequence[str]


class PlanRequest(NamedTuple):
    runs: Sequence[Run]
    pending: set[str]
    options: Options
    devices: list[str] | None  # by default, those of this machine
    slot: int | None  # which one of those to plan for, if other processes use the rest


class TrainRequest(NamedTuple):
    """Answered with whether the pack was ours to train, or with a Fault."""

    pack: Pack
    device: str
    terms: Terms
    wait: bool = True  # for another sweep that is training one of its runs


Request = IdentifyRequest | MarksRequest | PlanRequest | TrainRequest


class Answer(NamedTuple):
    value: Any


class Fault(NamedTuple):
    """Why a pack stopped. A worker that has `died` cannot say more."""

    cause: Literal["memory", "capture", "mismatch", "input", "error", "died"]
    traceback: str

    @property
    def summary(self) -> str:
        return last_line(self.traceback)


class News(NamedTuple):
    """Of one network in training."""

    network: str
    fraction: float
    loss: float
    validation: float
    unit: str  # of the validation score


class Stored(NamedTuple):
    """A network's runs are in the store."""

    network: str


class Saving(NamedTuple):
    """The worker begins to write a checkpoint, or has written it."""

    has_ended: bool = False


Event = list[News] | Stored | Saving


def last_line(traceback: str) -> str:
    return traceback.strip().splitlines()[-1]
