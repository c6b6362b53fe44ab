"""Labelled samples as they come from a source, checked and brought into one form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiact.errors import InputError
from multiact.spec.run import Dataset
from multiact.spec.streams import generator

Array = NDArray[Any]
Labelled = tuple[Array, Array]
SPLIT_NAMES = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}
_CHANNEL_COUNTS = (1, 2, 3, 4)
_MOST_UNEVEN_CLASSES = 20  # beyond which whole numbers with gaps between them look like amounts
_FAR = 1e4  # spreads from 0, where float32 has only three digits left to tell samples apart


@dataclass(frozen=True)
class Samples:
    """Inputs are uint8 or float32: [n, features] or [n, channels, ...]. Labels index `classes`."""

    train_inputs: Array
    train_labels: Array
    test_inputs: Array
    test_labels: Array
    classes: list[str]
    note: str | None = None
    validation: Labelled | None = None  # if the source has its own
    offsets: Array | None = None  # that were taken off the inputs, in float64
    skipped: int = 0  # files

    @property
    def nbytes(self) -> int:
        return int(self.train_inputs.nbytes + self.test_inputs.nbytes)


def checked(dataset: Dataset, splits: Mapping[str, Labelled]) -> Samples:
    """Refuse what cannot be trained on, naming its origin, and split off a test set if need be."""
    try:
        return _checked(dataset, splits)
    except InputError as error:
        raise InputError(f"{dataset.origin}: {error}") from None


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


def _checked(dataset: Dataset, splits: Mapping[str, Labelled]) -> Samples:
    offsets = offsets_of(splits["train"][0])
    inputs, labels = _paired("training", *splits["train"], offsets)
    classes, labels = np.unique(labels, return_inverse=True)
    _check_classes(classes, is_sure=dataset.task is not None)
    names = [str(name) for name in classes]
    others = {
        name: _like_training(name, *_paired(name, *split, offsets), inputs, names)
        for name, split in splits.items()
        if name != "train"
    }
    if others:  # with no test split, the validation split serves as one
        test = others.pop("test" if "test" in others else "validation")
        return Samples(inputs, labels, *test, names, None, others.get("validation"), offsets)

    rest, held = stratified_split(labels, dataset.test_share, dataset.seed, "test")
    note = (
        f"{dataset.origin} has no test split: holding out {len(held):,} of {len(labels):,} "
        f"samples, stratified, by dataset.seed={dataset.seed}"
    )
    train, test = (inputs[rest], labels[rest]), (inputs[held], labels[held])
    return Samples(*train, *test, names, note, offsets=offsets)


def _check_classes(classes: Array, is_sure: bool) -> None:
    if len(classes) < 2:
        raise InputError(f"there is only one class ({classes[0]}), so nothing to classify")
    are_many_numbers = classes.dtype.kind == "i" and len(classes) > _MOST_UNEVEN_CLASSES
    if are_many_numbers and not is_sure and np.ptp(classes) >= 1.1 * len(classes):
        raise InputError(
            f"the labels are {len(classes):,} different numbers from {classes[0]} to "
            f"{classes[-1]}, which look like amounts, and multiact has no regression. If they "
            "are classes, set dataset.task=classification"
        )


def _like_training(
    split: str, inputs: Array, labels: Array, training: Array, classes: list[str]
) -> Labelled:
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
    index = {name: position for position, name in enumerate(classes)}
    if strangers := set(map(str, labels)) - index.keys():
        raise InputError(f"the {split} label {min(strangers)!r} is not among the training labels")
    return inputs, np.array([index[str(label)] for label in labels])


def stratified_split(labels: Array, share: float, seed: int, purpose: str) -> tuple[Array, Array]:
    """Indices (rest, held out). Every class keeps at least one sample in the rest."""
    order = generator(seed, purpose).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    # Evenly spaced picks along the classes give each its share, to within one sample.
    held = np.diff(np.floor(np.arange(len(labels) + 1) * share + 1e-6)) > 0
    held[np.unique(labels[by_class], return_index=True)[1]] = False
    if not held.any():
        raise InputError(f"{len(labels)} samples are too few to hold out {share:.0%} for {purpose}")
    return np.sort(by_class[~held]), order[np.isin(order, by_class[held])]


def _paired(split: str, inputs: Array, labels: Array, offsets: Array | None) -> Labelled:
    if inputs.ndim == 0 or labels.ndim == 0 or len(inputs) == 0 or inputs.size == 0:
        raise InputError(f"the {split} split is empty")
    if len(inputs) != len(labels):
        raise InputError(f"the {split} split has {len(inputs)} inputs but {len(labels)} labels")
    if offsets is not None and inputs.size == len(inputs) * len(offsets):
        inputs = inputs.reshape(len(inputs), -1) - offsets
    return _inputs(split, inputs), _labels(split, labels)


def _inputs(split: str, inputs: Array) -> Array:
    if inputs.dtype.kind not in "buif":
        raise InputError(f"the {split} inputs are {inputs.dtype}, not numbers")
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


def _labels(split: str, labels: Array) -> Array:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(f"the {split} labels have shape {labels.shape}, and are not one-hot")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError(f"the {split} labels hold fractions or NaN, but classes are needed")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    return labels.astype(np.int64) if labels.dtype.kind in "buif" else labels
