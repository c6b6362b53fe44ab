"""Whether labels are classes or amounts, and the targets that they become."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from multiact.errors import InputError
from multiact.spec.run import Dataset
from multiact.tasks.task import Array

MOST_CLASSES = 100_000
_MOST_PLAIN_CLASSES = 20  # beyond which whole numbers may as well be amounts
_FEWEST_DOUBTFUL = 6


class Targets(NamedTuple):
    by_split: dict[str, Array]  # indices of `names`, or amounts as [samples, targets] in float64
    names: list[str]  # of the classes, or of the targets
    are_amounts: bool


def targets_of(dataset: Dataset, labels: Mapping[str, Array]) -> Targets:
    """`labels` are by split."""
    if (dataset.task or _task_of(labels["train"], dataset)) == "regression":
        return _amounts(dataset, labels)
    plain = {split: _class_labels(split, each) for split, each in labels.items()}
    classes = np.unique(plain["train"])
    indices = np.searchsorted(classes, plain["train"])
    if len(classes) < 2:
        raise InputError(f"there is only one class ({classes[0]}), so nothing to classify")
    if len(classes) > MOST_CLASSES:
        raise InputError(f"there are {len(classes):,} classes, and the limit is {MOST_CLASSES:,}")
    names = [str(name) for name in classes]
    others = {split: _indices(split, plain[split], names) for split in plain if split != "train"}
    return Targets({"train": indices, **others}, names, are_amounts=False)


def _task_of(labels: Array, dataset: Dataset) -> str:
    if labels.dtype.kind not in "uif" or _is_one_hot(labels):
        return "classification"
    if not _are_whole(labels):
        return "regression"
    if labels.size > len(labels):
        raise InputError(
            f"the labels have shape {labels.shape}, and are not one-hot. If they are amounts, "
            "set dataset.task=regression"
        )
    values = np.unique(labels)
    # Arrays number their classes from 0 or 1 without gaps. In a table, that may well be an age.
    are_indices = values[0] <= 1 and np.ptp(values) < 1.1 * len(values) and not dataset.label
    are_many = len(values) > _MOST_PLAIN_CLASSES
    seldom_repeat = len(values) >= _FEWEST_DOUBTFUL and len(values) > len(labels) / 2
    if (are_many or seldom_repeat) and not are_indices:
        raise InputError(
            f"the labels are {len(values):,} different numbers from {values[0]:.0f} to "
            f"{values[-1]:.0f}, which could be amounts or classes: set dataset.task=regression "
            "or dataset.task=classification"
        )
    return "classification"


def _amounts(dataset: Dataset, labels: Mapping[str, Array]) -> Targets:
    amounts = {}
    for split, given in labels.items():
        if given.dtype.kind not in "buif":
            raise InputError(f"the {split} labels are text, but regression needs numbers")
        amounts[split] = given.reshape(len(given), -1).astype(np.float64)
        if (bad := ~np.isfinite(amounts[split]).all(axis=1)).any():
            raise InputError(f"{split} sample {bad.argmax()} has a NaN or infinite label")
    counts = {each.shape[1] for each in amounts.values()}
    if len(counts) > 1:
        raise InputError(f"one split has {min(counts)} targets, and another {max(counts)}")
    if not np.ptp(amounts["train"], axis=0).any():
        raise InputError(f"every label is {amounts['train'][0, 0]:g}, so there is nothing to learn")
    numbered = [f"target {number + 1}" for number in range(max(counts))]
    return Targets(amounts, list(dataset.label or numbered), are_amounts=True)


def _class_labels(split: str, labels: Array) -> Array:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(f"the {split} labels have shape {labels.shape}, and are not one-hot")
    if not _are_whole(labels):
        raise InputError(f"the {split} labels hold fractions or NaN, but classes are needed")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    return labels.astype(np.int64) if labels.dtype.kind in "buif" else labels


def _indices(split: str, labels: Array, classes: list[str]) -> Array:
    present, positions = np.unique(labels, return_inverse=True)
    index = {name: position for position, name in enumerate(classes)}
    if strangers := set(map(str, present)) - index.keys():
        raise InputError(f"the {split} label {min(strangers)!r} is not among the training labels")
    return np.array([index[str(label)] for label in present])[positions]


def _is_one_hot(labels: Array) -> bool:
    if labels.ndim != 2 or labels.shape[1] == 1:
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _are_whole(labels: Array) -> bool:
    return labels.dtype.kind != "f" or bool(
        (np.isfinite(labels) & (labels == labels.round())).all()
    )
