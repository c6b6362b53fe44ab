"""Which samples are held out, and which train."""

import numpy as np

from multiact.errors import InputError
from multiact.spec.streams import generator
from multiact.tasks.task import Array


def random_split(targets: Array, share: float, seed: int, purpose: str) -> tuple[Array, Array]:
    """Indices (rest, held out). Each class gives its share, and keeps a sample in the rest."""
    labels = _classes_of(targets)
    order = generator(seed, purpose).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    # Evenly spaced picks along the classes give each its share, to within one sample.
    held = np.diff(np.floor(np.arange(len(labels) + 1) * share + 1e-6)) > 0
    sizes = np.bincount(labels)
    held[(sizes.cumsum() - sizes)[sizes > 0]] = False
    if not held.any():
        raise InputError(f"{len(labels)} samples are too few to hold out {share:.0%} for {purpose}")
    is_held = np.zeros(len(labels), bool)
    is_held[by_class[held]] = True
    return np.flatnonzero(~is_held), order[is_held[order]]


def split_off_last(targets: Array, share: float) -> tuple[slice, slice]:
    labels, cut = _classes_of(targets), len(targets) - round(share * len(targets))
    if share and len(np.unique(labels[:cut])) < len(np.unique(labels)):
        raise InputError(
            f"holding out the last {share:.0%} leaves a class with no training sample, as the "
            "data is sorted: set training.validation_split=random"
        )
    return slice(cut), slice(cut, None)


def subset(targets: Array, count: int, seed: int) -> Array:
    """Indices of `count` samples, with its share for each class. A larger count adds to them."""
    labels = _classes_of(targets)
    order = generator(seed, "limit").permutation(len(labels))
    by_class, sizes = order[np.argsort(labels[order], kind="stable")], np.bincount(labels)
    place_in_class = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    turns = place_in_class / np.repeat(sizes, sizes)
    return np.sort(by_class[np.argsort(turns, kind="stable")[:count]])


def _classes_of(targets: Array) -> Array:
    """Amounts and windows of text have none, and so count as one. A narrow type sorts faster."""
    if targets.ndim > 1:
        return np.zeros(len(targets), np.uint8)
    return targets.astype(np.min_scalar_type(targets.max()))
