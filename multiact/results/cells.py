"""Runs grouped into cells, which differ in nothing but the seed. This alone says what tells two
cells apart."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath
from typing import Any

import yaml

from multiact.errors import InputError
from multiact.runs.record import Record
from multiact.runs.sweeps import Listing
from multiact.spec.base import digest
from multiact.spec.grouping import grouped
from multiact.spec.run import NEUTRAL
from multiact.spec.scheme import Scheme
from multiact.spec.shipped import CONF
from multiact.tasks.metrics import Metric

NAMED_PARTS = ("dataset", "architecture", "scheme")
# These name a cell only where nothing that the user has set does. `experiment` is the last resort,
# for runs whose settings are the same, but were trained differently by an earlier version.
_OPAQUE = ("dataset.fingerprint", "architecture.fingerprint", "scheme.fingerprint", "experiment")
_OF_TRAINING_DATA = ("dataset.limit", "dataset.drop", "dataset.keep", "dataset.categorical")


@dataclass
class Cell:
    id: str
    settings: dict[str, Any]  # by dotted key
    runs: list[Record] = field(default_factory=list)
    missing: int = 0
    foreign_metrics: tuple[Metric, ...] = ()  # of runs that were trained elsewhere

    @property
    def is_foreign(self) -> bool:
        return bool(self.foreign_metrics)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The default comes first. Only a finished run shows them."""
        tasks = (run.task for run in self.runs if not run.failed)
        return self.foreign_metrics or next((task.metrics for task in tasks), ())

    @property
    def rule(self) -> str | None:
        """Of its scheme. For runs from elsewhere, only a shipped name tells."""
        known = (
            self.settings
            if "scheme.rule" in self.settings
            else shipped_scheme(self.settings["scheme"])
        )
        return known["scheme.rule"] if known else None

    @property
    def data(self) -> tuple[object, ...]:
        """The same for cells that are tested on the same samples."""
        own = (key for key in self.settings if key.partition(".")[0] == "dataset")
        return tuple((key, self.settings[key]) for key in own if key not in _OF_TRAINING_DATA)

    @property
    def data_name(self) -> str:
        path = self.settings.get("dataset.path")
        return PurePath(path).name if path else str(self.settings["dataset"])

    @property
    def finished(self) -> list[Record]:
        return [run for run in self.runs if not run.failed]

    def with_status(self, status: str) -> list[Record]:
        return [run for run in self.runs if run.result.status == status]

    def values(self, keys: Sequence[str]) -> tuple[Any, ...]:
        return tuple(self.settings.get(key) for key in keys)


def cells_of(listings: Sequence[Listing], records: Sequence[Record]) -> list[Cell]:
    by_id = {record.id: record for record in records}
    cells = []
    places: dict[tuple[str, str | None], str] = {}
    for listing in listings:
        runs = sorted(
            (by_id[each] for each in listing.run_ids if each in by_id), key=lambda r: r.seed
        )
        settings = flattened(listing.settings) | {"experiment": listing.id}
        # Data that was moved is still the same data.
        for key in ("dataset.path", "dataset.test_path"):
            place = key, settings["dataset.fingerprint"]
            settings[key] = settings[key] and places.setdefault(place, settings[key])
        cells.append(Cell(listing.id, settings, runs, len(listing.seeds) - len(runs)))
    return cells


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key. A part's own key, such as `scheme`, gives its name."""
    parts = {part: dict(settings[part]) for part in NEUTRAL if part in settings}
    for part, values in parts.items():
        values |= {key: value for key, value in NEUTRAL[part].items() if key not in values}
    scheme = parts["scheme"]
    scheme["name"] = scheme.pop("label") or scheme["name"]
    if functions := scheme.pop("functions"):
        scheme["fingerprint"] = digest([scheme["fingerprint"], *functions.values()])
    return dict(_dotted({**settings, **parts}))


def identifying_keys(cells: Sequence[Cell]) -> list[str]:
    """The three names, and every setting that varies in a way that those do not already tell."""
    everything = list(dict.fromkeys(key for cell in cells for key in cell.settings))
    departing = {key for cell in cells for key in departures(cell)}
    keys = list(NAMED_PARTS)
    for key in (key for key in everything if key not in (*NAMED_PARTS, *_OPAQUE)):
        part = key.partition(".")[0]
        given = [part] if part in NAMED_PARTS else []
        if key == "architecture.layers":
            given += ["architecture.width", "architecture.depth"]
        if key in departing or _tells_apart(cells, key, given):
            keys.append(key)
    for key in _OPAQUE:
        part = key.partition(".")[0]
        given = [each for each in keys if key == "experiment" or each.partition(".")[0] == part]
        if _tells_apart(cells, key, given):
            keys.append(key)
    return keys


def fewest_keys(cells: Sequence[Cell], keys: Sequence[str]) -> list[str]:
    """Of `keys`, those that it takes to tell the cells apart."""
    chosen: list[str] = []
    for key in keys:
        if _tells_apart(cells, key, chosen):
            chosen.append(key)
    return chosen


def varying_keys(cells: Sequence[Cell], keys: Sequence[str]) -> list[str]:
    varying = [key for key in keys if key not in _OPAQUE and _tells_apart(cells, key, [])]
    return varying + [key for key in keys if key in _OPAQUE and _tells_apart(cells, key, varying)]


def departures(cell: Cell) -> list[str]:
    """The settings in which a scheme that has a shipped name is not the scheme of that name."""
    shipped = shipped_scheme(cell.settings["scheme"])
    if shipped is None:
        return []
    # A mixture is known by its rule, so its palette and its way of evaluating are not departures.
    free = {"scheme.fingerprint", "scheme.at_eval"}
    if shipped["scheme.rule"] != "plain":
        free.add("scheme.palette")
    own = (key for key in cell.settings if key.startswith("scheme.") and key not in free)
    return [key for key in own if cell.settings[key] != shipped.get(key)]


@cache
def shipped_scheme(name: str) -> dict[str, Any] | None:
    if name in Scheme.shipped_names():
        with suppress(InputError):
            return flattened({"scheme": Scheme.named(name).model_dump(mode="json")})
    return None


def shortest_names(paths: set[str]) -> dict[str, str]:
    """The file's name for each path, with as many folders before it as it takes to differ."""
    parts = {path: PurePath(path).parts for path in paths}
    depth = 1
    while len({each[-depth:] for each in parts.values()}) < len(set(parts.values())):
        depth += 1
    return {path: str(PurePath(*each[-depth:])) for path, each in parts.items()}


class Order:
    """Listed names come as they are listed, numbers by size, and the rest by name."""

    def __init__(self, listed: Mapping[str, Sequence[str]]) -> None:
        self.listed = _shipped_order() | dict(listed)

    def rank(self, key: str, value: object) -> tuple[float, str]:
        if isinstance(value, int | float):
            return value, ""
        if value is None:
            return -1, ""
        names = self.listed.get(key, [])
        return (names.index(value) if value in names else len(names)), str(value)

    def ranks(self, cell: Cell, keys: Sequence[str]) -> list[tuple[float, str]]:
        return [self.rank(key, cell.settings.get(key)) for key in keys]


@cache
def _shipped_order() -> dict[str, Sequence[str]]:
    return dict(yaml.safe_load((CONF / "order.yaml").read_bytes()))


def _tells_apart(cells: Sequence[Cell], key: str, given: Sequence[str]) -> bool:
    """Whether `key` differs between cells that agree on all of `given`."""
    if len({cell.settings.get(key) for cell in cells}) == 1:
        return False
    alike = grouped(cells, lambda cell: cell.values(given))
    return any(len({cell.settings.get(key) for cell in group}) > 1 for group in alike)


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{key}.")
        elif key == "architecture.layers":
            yield key, digest(value)[:8]
        elif key == "dataset.label" and isinstance(value, list) and len(value) == 1:
            yield key, value[0]
        elif isinstance(value, list):
            yield key, f"[{','.join(map(str, value))}]"
        else:
            yield key.removesuffix(".name") if key.count(".") == 1 else key, value
