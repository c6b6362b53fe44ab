"""The unit of work that goes to a worker. Imports no torch."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from multiact.runs.provenance import provenance
from multiact.runs.store import Store
from multiact.spec.run import Run


class Twins(NamedTuple):
    """Runs that are the very same computation under different names, and so train once."""

    network: str
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Pack:
    members: tuple[Twins, ...]
    engine: str
    cost: float  # of one member, in rough seconds: for ordering, and for the time left
    threads: int = 1

    @property
    def runs(self) -> list[Run]:
        return [run for twins in self.members for run in twins.runs]

    def halves(self) -> list["Pack"]:
        middle = len(self.members) // 2
        return [
            replace(self, members=part) for part in (self.members[:middle], self.members[middle:])
        ]

    def keeping(self, run_ids: set[str]) -> "Pack":
        kept = [
            Twins(network, tuple(run for run in runs if run.id in run_ids))
            for network, runs in self.members
        ]
        return replace(self, members=tuple(twins for twins in kept if twins.runs))


@dataclass(frozen=True)
class Plan:
    packs: list[Pack]
    devices: list[str]  # one for each worker


class Progressed(NamedTuple):
    """How far some networks have come, from 0 to 1."""

    fractions: dict[str, float]


class Ended(NamedTuple):
    """A network's runs are in the store, or have failed with this traceback."""

    network: str
    error: str | None = None


def record_failure(store: Store, twins: Twins, error: str) -> Ended:
    for run in twins.runs:
        if store.finished(run) is None:  # a failed rerun must not cost the earlier result
            store.put(run, {"status": "failed", "error": error, **provenance()}, {})
    return Ended(twins.network, error)
