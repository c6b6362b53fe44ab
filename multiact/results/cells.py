"""Runs grouped into cells, which differ in nothing but the seed, and the columns that name them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import yaml

from multiact.grouping import grouped
from multiact.runs.store import StoredRun
from multiact.shipped import SWEEPS
from multiact.spec.base import digest
from multiact.spec.run import Run

NAMED_PARTS = ("dataset", "architecture", "scheme")
_DATASET_ORDER = ("mnist", "fashion_mnist", "cifar10", "monaco", "cross", "japan")


@dataclass
class Cell:
    id: str
    settings: dict[str, Any]  # by dotted key
    runs: list[StoredRun] = field(default_factory=list)
    missing: int = 0

    @property
    def finished(self) -> list[StoredRun]:
        return [run for run in self.runs if not run.failed]

    def count(self, status: str) -> int:
        return sum(run.result["status"] == status for run in self.runs)

    def by_seed(self, key: str) -> dict[int, Any]:
        return {run.config["seed"]: run.result[key] for run in self.finished}

    def values(self, keys: Sequence[str]) -> tuple[Any, ...]:
        return tuple(self.settings.get(key) for key in keys)


def cells_of(stored: Sequence[StoredRun], missing: Sequence[Run]) -> list[Cell]:
    cells: dict[str, Cell] = {}

    def cell(experiment_id: str, config: Mapping[str, Any]) -> Cell:
        if experiment_id not in cells:
            cells[experiment_id] = Cell(experiment_id, dict(_flattened(config)))
        return cells[experiment_id]

    for run in stored:
        cell(run.result["experiment_id"], run.config).runs.append(run)
    for absent in missing:
        cell(absent.experiment.id, absent.experiment.settings).missing += 1
    for each in cells.values():
        each.runs.sort(key=lambda run: run.config["seed"])
    return list(cells.values())


def identifying_keys(cells: Sequence[Cell]) -> list[str]:
    """The three names, and every setting that varies in a way that those do not already tell."""
    keys = list(NAMED_PARTS)
    for key in dict.fromkeys(key for cell in cells for key in cell.settings):
        part = key.partition(".")[0]
        given = [part] if part in NAMED_PARTS else []
        if key == "architecture.layers":
            given += ["architecture.width", "architecture.depth"]
        if tells_apart(cells, key, given):
            keys.append(key)
    return keys


def tells_apart(cells: Sequence[Cell], key: str, given: Sequence[str]) -> bool:
    """Whether `key` differs between cells that agree on all of `given`."""
    if len({cell.settings.get(key) for cell in cells}) == 1:
        return False
    alike = grouped(cells, lambda cell: cell.values(given))
    return any(len({cell.settings.get(key) for cell in group}) > 1 for group in alike)


def in_reading_order(cells: Sequence[Cell], keys: Sequence[str]) -> list[Cell]:
    return sorted(cells, key=lambda cell: [rank(key, cell.settings.get(key)) for key in keys])


def rank(key: str, value: object) -> tuple[float, str]:
    """Data sets and schemes in the order of the sources, numbers by size, the rest by name."""
    order = _paper_order() if key == "scheme" else _DATASET_ORDER if key == "dataset" else ()
    if isinstance(value, int | float):
        return value, ""
    if value is None:
        return -1, ""
    return (order.index(value) if value in order else len(order)), str(value)


@cache
def _paper_order() -> tuple[str, ...]:
    vanilla, *others = yaml.safe_load((SWEEPS / "paper.yaml").read_bytes())["grid"]["scheme"]
    return vanilla, "relu", *others


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{key}.")
        elif key == "architecture.layers":
            yield key, digest(value)[:8]
        elif isinstance(value, list):
            yield key, f"[{','.join(map(str, value))}]"
        elif key != "seed":
            yield key.removesuffix(".name") if key.count(".") == 1 else key, value
