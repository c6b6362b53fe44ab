"""Labelled samples as they come from a source, checked and brought into one form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multiact.errors import InputError
from multiact.spec.run import Dataset
from multiact.spec.streams import generator

Array = NDArray[Any]
Labelled = tuple[Array, Array]
_CHANNEL_COUNTS = (1, 2, 3, 4)


@dataclass(frozen=True)
class Samples:
    """Inputs are uint8 or float32: [n, features] or [n, channels, ...]. Labels index `classes`."""

    train_inputs: Array
    train_labels: Array
    test_inputs: Array
    test_labels: Array
    classes: list[str]
    note: str | None = None

    @property
    def nbytes(self) -> int:
        return int(self.train_inputs.nbytes + self.test_inputs.nbytes)


def checked(dataset: Dataset, origin: str, train: Labelled, test: Labelled | None) -> Samples:
    """Refuse what cannot be trained on, naming `origin`, and split off a test set if need be."""
    try:
        inputs, labels = _paired("training", *train)
        classes, labels = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"there is only one class ({classes[0]}), so nothing to classify")
        names = [str(name) for name in classes]
        if test is None:
            rest, held = stratified_split(labels, dataset.test_share, dataset.seed, "test")
            note = (
                f"{origin} has no test split: holding out {len(held):,} of {len(labels):,} "
                f"samples, stratified, by dataset.seed={dataset.seed}"
            )
            return Samples(inputs[rest], labels[rest], inputs[held], labels[held], names, note)
        test_inputs, test_labels = _paired("test", *test)
        if test_inputs.shape[1:] != inputs.shape[1:]:
            raise InputError(
                f"training inputs have shape {inputs.shape[1:]}, but test inputs "
                f"{test_inputs.shape[1:]}"
            )
        index = {name: position for position, name in enumerate(names)}
        if strangers := set(map(str, test_labels)) - index.keys():
            raise InputError(f"the test label {min(strangers)!r} is not among the training labels")
        test_labels = np.array([index[str(label)] for label in test_labels])
        return Samples(inputs, labels, test_inputs, test_labels, names)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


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


def _paired(split: str, inputs: Array, labels: Array) -> Labelled:
    if inputs.ndim == 0 or labels.ndim == 0 or len(inputs) == 0 or inputs.size == 0:
        raise InputError(f"the {split} split is empty")
    if len(inputs) != len(labels):
        raise InputError(f"the {split} split has {len(inputs)} inputs but {len(labels)} labels")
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
