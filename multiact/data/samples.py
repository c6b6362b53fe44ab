"""Labelled samples as they come from a source, checked and brought into one form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from multiact.data.labels import targets_of
from multiact.data.splitting import random_split
from multiact.errors import InputError
from multiact.spec import machine
from multiact.spec.run import Dataset

if TYPE_CHECKING:
    import pandas as pd

Array = NDArray[Any]
Labelled = tuple[Array, Array]
SPLIT_NAMES = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}
_CHANNEL_COUNTS = (1, 2, 3, 4)
_FAR = 1e4  # spreads from 0, where float32 has only three digits left to tell samples apart


@dataclass(frozen=True)
class Samples:
    """Inputs are uint8 or float32, as [n, features] or [n, channels, ...].

    For text they index `classes`, as the labels do. For a table they are numbers of its rows.
    """

    train_inputs: Array
    train_labels: Array
    test_inputs: Array
    test_labels: Array
    classes: list[str]  # or the names of a regression's targets
    task: str = "classification"
    note: str | None = None
    validation: Labelled | None = None  # if the source has its own
    offsets: Array | None = None  # that were taken off the inputs, in float64
    skipped: str | None = None
    table: "pd.DataFrame | None" = None
    vouched_for: frozenset[str] = frozenset()  # columns that are never taken for an id

    @property
    def nbytes(self) -> int:
        of_the_table = 0 if self.table is None else 8 * self.table.size
        return int(self.train_inputs.nbytes + self.test_inputs.nbytes + of_the_table)


def checked(
    dataset: Dataset, splits: Mapping[str, Labelled], are_row_numbers: bool = False
) -> Samples:
    """Refuse what cannot be trained on, and split off a test set if need be."""
    for name, split in splits.items():
        _check_pairs(name, *split)
    inputs = {name: split[0] for name, split in splits.items()}
    offsets = None
    if not are_row_numbers:
        offsets = offsets_of(inputs["train"])
        inputs = {name: _inputs(name, each, offsets) for name, each in inputs.items()}
        for name, each in inputs.items():
            _check_like_training(name, each, inputs["train"])
    targets = targets_of(dataset, {name: split[1] for name, split in splits.items()})
    pairs = {name: (inputs[name], targets.by_split[name]) for name in splits}

    train, note = pairs.pop("train"), None
    if pairs:  # with no test split, the validation split serves as one
        test = pairs.pop("test" if "test" in pairs else "validation")
    else:
        given, labels = train
        rest, held = random_split(labels, dataset.test_share, dataset.seed, "test")
        train, test = (given[rest], labels[rest]), (given[held], labels[held])
        note = (
            f"{dataset.origin} has no test split: holding out {len(held):,} of {len(labels):,} "
            f"samples, {'at random' if targets.are_amounts else 'stratified'}, by "
            f"dataset.seed={dataset.seed}"
        )
    task = "regression" if targets.are_amounts else "classification"
    return Samples(*train, *test, targets.names, task, note, pairs.get("validation"), offsets)


def check_room(size: int, what: str) -> None:
    """Before so many bytes are read."""
    if size > (limit := machine.memory_bytes() // 2):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is half of the memory, "
            f"{limit / 1e9:,.1f} GB"
        )


def offsets_of(inputs: Array) -> Array | None:
    """For each feature, if any lies so far from 0 that float32 would lose it, as time stamps do."""
    if inputs.dtype.kind not in "fiu" or inputs.itemsize < 4 or inputs.ndim > 2 or not inputs.size:
        return None
    if inputs.dtype == np.float32:  # which has nothing more to lose
        return None
    features = inputs.reshape(len(inputs), -1)
    with np.errstate(all="ignore"):
        means, spreads = features.mean(0, dtype=np.float64), features.std(0, dtype=np.float64)
    is_far = (np.abs(means) > _FAR * spreads) & (features.min(0) < features.max(0))
    return np.where(is_far, means, 0) if is_far.any() else None


def _check_like_training(split: str, inputs: Array, training: Array) -> None:
    if inputs.shape[1:] != training.shape[1:]:
        shapes = f"{training.shape[1:]}, but {split} inputs {inputs.shape[1:]}"
        raise InputError(f"training inputs have shape {shapes}")
    if inputs.dtype != training.dtype:
        largest = inputs.max(), training.max()
        if max(largest) > 8 * min(largest):
            raise InputError(
                f"training inputs are {training.dtype} up to {training.max():g}, but {split} "
                f"inputs {inputs.dtype} up to {inputs.max():g}: save both on one scale"
            )


def _check_pairs(split: str, inputs: Array, labels: Array) -> None:
    if inputs.ndim == 0 or labels.ndim == 0 or len(inputs) == 0 or inputs.size == 0:
        raise InputError(f"the {split} split is empty")
    if len(inputs) != len(labels):
        raise InputError(f"the {split} split has {len(inputs)} inputs but {len(labels)} labels")


def _inputs(split: str, inputs: Array, offsets: Array | None) -> Array:
    if inputs.dtype.kind not in "buif":
        raise InputError(f"the {split} inputs are {inputs.dtype}, not numbers")
    if offsets is not None and inputs.size == len(inputs) * len(offsets):
        inputs = inputs.reshape(len(inputs), -1) - offsets
    if inputs.dtype != np.uint8:
        with np.errstate(over="ignore"):
            inputs = inputs.astype(np.float32, copy=False)
        if (bad := ~np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1)).any():
            raise InputError(f"{split} sample {bad.argmax()} has a NaN or infinite feature")
    if inputs.ndim in (1, 3):  # one feature, or grey images
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and _channels_come_last(inputs.shape[1:]):
        inputs = inputs.transpose(0, 3, 1, 2)
    return np.require(inputs, requirements=["C", "W"])


def _channels_come_last(shape: tuple[int, ...]) -> bool:
    first, middle, last = shape
    if (first in _CHANNEL_COUNTS) != (last in _CHANNEL_COUNTS):
        return last in _CHANNEL_COUNTS
    return first == middle != last  # otherwise images are taken to be square
