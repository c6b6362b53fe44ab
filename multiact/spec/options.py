"""Settings of a whole sweep: they say where and how it runs, and are no part of a run's id."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from multiact.errors import InputError
from multiact.spec.base import Amount, Count, Positive, Spec, Whole
from multiact.spec.search import Search

_DEFAULT_MOST_SEEDS = 50
STORE_FOLDERS = ("runs", "checkpoints", "reruns", "searches")


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"should be auto, cpu, cuda or cuda:N, not {name!r}")
    return name


def _folder_name(name: str) -> str:
    if name in ("", ".", "..", *STORE_FOLDERS) or Path(name).name != name:
        raise InputError(f"{name!r} cannot name a folder of tables inside output_dir")
    return name


def tunable(key: str) -> str:
    if key in ("scheme", "scheme.name", "scheme.activation", "scheme.label"):
        raise InputError(f"{key} cannot be tuned: schemes are the rows that are compared")
    changes_the_split = key.startswith("training.validation") or key == "dataset.seed"
    if changes_the_split or key in (
        "seed",
        "dataset",
        "dataset.path",
        "dataset.test_share",
        "dataset.label",
        "dataset.task",
    ):
        raise InputError(f"{key} cannot be tuned: its values are not rivals on the same data")
    return key


Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
# These change what the tables say, and not only where and how the runs train.
QUESTION_KEYS = {
    "baseline",
    "focus",
    "compare",
    "metric",
    "margin",
    "max_seeds",
    "first_seed",
    "search",
}


class Sweep(Spec):
    """A sweep file. Each of `grids` is combined with `grid`."""

    grid: dict[str, Any] = Field(default_factory=dict)
    grids: list[dict[str, Any]] = Field(default_factory=list)
    exclude: list[dict[str, Any]] = Field(default_factory=list)
    tune: list[Annotated[str, AfterValidator(tunable)]] = Field(default_factory=list)
    searches: bool = False  # whether a search adds its finalists to the rows
    order: dict[str, list[str]] = Field(default_factory=dict)  # of rows and columns, by setting


class Options(Spec):
    device: Annotated[str, AfterValidator(_device)]
    engine: Literal["auto", "pack", "single"]
    workers: Count | None
    baseline: str | None
    focus: str | None
    compare: str | None
    metric: Literal["accuracy", "balanced_accuracy", "loss", "rmse", "r2"] | None
    margin: Positive | None
    max_seeds: Annotated[Count, Field(ge=2)] | None
    first_seed: Whole | None
    search: Search
    data_dir: Folder
    output_dir: Folder
    name: Annotated[str, AfterValidator(_folder_name)] | None
    save_weights: bool
    dry_run: bool
    rerun: bool
    checkpoint_seconds: Amount

    @classmethod
    def normalised(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A compared setting may have flags or lists as its values."""
        for key in ("baseline", "focus"):
            if isinstance(values.get(key), bool | list):
                values[key] = str(values[key]).replace("'", "")
        return values

    @property
    def most_seeds(self) -> int:
        return self.max_seeds or _DEFAULT_MOST_SEEDS
