"""A sweep's folder, and the file in it that records the sweep's command and its runs."""

import csv
import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

from multiact.disk.locks import locked
from multiact.disk.writing import write_whole, writing
from multiact.errors import InputError
from multiact.runs.record import Record
from multiact.runs.searches import Found
from multiact.runs.store import Store
from multiact.spec.grouping import grouped
from multiact.spec.options import STORE_FOLDERS
from multiact.spec.run import Run, run_id

log = logging.getLogger(__name__)
MANIFEST, RUNS_TABLE, REPORT, COLLECTED = "sweep.json", "runs.csv", "report.html", "collected"
ANSWER, OVERALL = "answer.txt", "overall.csv"
CANDIDATES, FINALISTS = "candidates.csv", "finalists.py"
_TABLES = (RUNS_TABLE, "summary.csv", "table.csv", "table.md", "table.tex", ANSWER, OVERALL)
_OF_A_SEARCH = (CANDIDATES, FINALISTS)
_FIGURE = re.compile(r"[a-z_]+-\d+-[a-z0-9_]*\.pdf")


@dataclass(frozen=True)
class Listing:
    """The runs of one experiment, under the names and paths that the sweep knows it by."""

    id: str
    settings: dict[str, Any]
    seeds: list[int]

    @property
    def run_ids(self) -> list[str]:
        return [run_id(self.id, seed) for seed in self.seeds]


def runs_by_listing(runs: Sequence[Run]) -> list[list[Run]]:
    return grouped(runs, lambda run: (run.experiment.id, run.experiment.scheme.name))


def listings_of_runs(runs: Sequence[Run]) -> list[Listing]:
    return [
        Listing(alike[0].experiment.id, alike[0].experiment.settings, [run.seed for run in alike])
        for alike in runs_by_listing(runs)
    ]


def listings_of_records(records: Sequence[Record]) -> list[Listing]:
    return [
        Listing(alike[0].experiment_id, alike[0].settings, [record.seed for record in alike])
        for alike in grouped(records, lambda record: record.experiment_id)
    ]


@dataclass(frozen=True, kw_only=True)
class Question:
    """What the tables are to answer."""

    baseline: str | None = None
    focus: str | None = None
    compare: str | None = None  # the setting whose values are the rows, if not the scheme
    metric: str | None = None
    margin: float | None = None
    tune: list[str] = field(default_factory=list)
    order: dict[str, list[str]] = field(default_factory=dict)
    is_sequential: bool = False  # whether the number of seeds depended on their results

    def __post_init__(self) -> None:
        if self.margin is not None and not 0 < self.margin < math.inf:
            raise InputError(f"margin should be greater than 0, not {self.margin}")


@dataclass(frozen=True)
class Manifest(Question):
    """All that it takes, beside the stored runs, to write a sweep's tables."""

    command: str
    listings: list[Listing]
    found: Found | None = None  # if a search has chosen some of the rows

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys(each for listing in self.listings for each in listing.run_ids))

    def write(self, folder: Path) -> None:
        write_whole(folder / MANIFEST, json.dumps(self, default=vars).encode() + b"\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).exists():
            return cls("", _listings_in_table(folder))
        try:
            content = json.loads((folder / MANIFEST).read_bytes())
            content["listings"] = [Listing(**each) for each in content["listings"]]
            content["found"] = content.get("found") and Found.from_stored(content["found"])
            return cls(**content)
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"{folder / MANIFEST} is damaged: delete it, and repeat the sweep's command"
            ) from None


def is_sweep(folder: Path) -> bool:
    """Version 0.1 wrote no manifest, so a table of runs counts too, unless it was collected."""
    is_collected = folder.name == COLLECTED or (folder / "runs").is_dir()
    return (folder / MANIFEST).is_file() or ((folder / RUNS_TABLE).is_file() and not is_collected)


def derived_files(folder: Path) -> list[Path]:
    """The report, its figures and the tables, which can all be written again from the runs."""
    figures = [path for path in folder.glob("figures/*.pdf") if _FIGURE.fullmatch(path.name)]
    has_searched = all((folder / name).exists() for name in _OF_A_SEARCH)
    names = [*_TABLES, *(_OF_A_SEARCH if has_searched else ())]
    paths = [folder / REPORT, *figures, *(folder / name for name in names)]
    return [path for path in paths if path.is_file()]


def sweeps_in(output_dir: Path) -> Iterator[Path]:
    folders = sorted(output_dir.glob("[!.]*"))
    return (each for each in folders if each.name not in STORE_FOLDERS and is_sweep(each))


def output_dir_of(folder: Path) -> Path:
    """Where a sweep's runs are stored. An export carries its own."""
    return folder if (folder / "runs").is_dir() else folder.resolve().parent


def claim_folder(output_dir: Path, name: str | None, manifest: Manifest) -> Path:
    """A folder with `manifest` in it. The tables of another sweep are moved, never replaced."""
    with locked(output_dir, [".sweeps"]), writing(output_dir):
        folder = output_dir / (name or datetime.now().strftime("%Y-%m-%d_%H-%M-%S"))
        if name is None and folder.exists():
            folder = _unused_beside(folder)
        elif is_sweep(folder) and not _goes_on(folder, manifest):
            aside = folder.rename(_unused_beside(folder))
            log.info("%s held another sweep, which is now in %s", folder, aside)
        manifest.write(folder)
    return folder


def _goes_on(folder: Path, manifest: Manifest) -> bool:
    """Whether `manifest` repeats or extends the sweep in `folder`."""
    try:
        earlier = Manifest.read(folder)
    except InputError:
        return False
    if earlier.found and earlier.found == manifest.found:  # whose further rates are yet to come
        return True
    if earlier.is_sequential and manifest.is_sequential:  # which starts again from its first round
        return {each.id for each in earlier.listings} <= {each.id for each in manifest.listings}
    return bool(earlier.run_ids) and set(earlier.run_ids) <= set(manifest.run_ids)


def _unused_beside(folder: Path) -> Path:
    candidates = (folder.with_name(f"{folder.name}.{number}") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def _listings_in_table(folder: Path) -> list[Listing]:
    with (folder / RUNS_TABLE).open(encoding="utf-8-sig", errors="replace") as file:
        ids = [row.get("run_id") or "" for row in csv.DictReader(file)]
    store = Store(output_dir_of(folder))
    records = [record for each in ids if each.isalnum() and (record := store.get(each))]
    return listings_of_records(records)
