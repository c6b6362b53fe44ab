"""Settings of a whole sweep: they say where and how it runs, and are no part of a run's id."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from multiact.errors import InputError
from multiact.spec.base import Amount, Count, Spec

STORE_FOLDERS = ("runs", "checkpoints", "reruns")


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
    if changes_the_split or key in ("seed", "dataset", "dataset.path", "dataset.test_share"):
        raise InputError(f"{key} cannot be tuned: its values are not rivals on the same data")
    return key


Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Sweep(Spec):
    """A sweep file. Each of `grids` is combined with `grid`."""

    grid: dict[str, Any] = Field(default_factory=dict)
    grids: list[dict[str, Any]] = Field(default_factory=list)
    exclude: list[dict[str, Any]] = Field(default_factory=list)
    tune: list[Annotated[str, AfterValidator(tunable)]] = Field(default_factory=list)
    order: dict[str, list[str]] = Field(default_factory=dict)  # of rows and columns, by setting


class Options(Spec):
    device: Annotated[str, AfterValidator(_device)]
    engine: Literal["auto", "pack", "single"]
    workers: Count | None
    baseline: str | None
    data_dir: Folder
    output_dir: Folder
    name: Annotated[str, AfterValidator(_folder_name)] | None
    save_weights: bool
    dry_run: bool
    rerun: bool
    checkpoint_seconds: Amount
