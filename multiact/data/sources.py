"""From a data set's settings to its samples."""

import hashlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from multiact.data import flags, official, user
from multiact.data.samples import Labelled, Samples, checked
from multiact.spec.run import Dataset


@lru_cache(maxsize=1)
def load_samples(dataset: Dataset, data_dir: Path) -> Samples:
    path = Path(dataset.path or "")
    match dataset.source:
        case None:
            splits = user.read_target(dataset)
        case "npz":
            splits = user.read_npz(path)
        case "folder":
            splits = user.read_folder(path, dataset.image_size)
        case "digits":
            splits = _digits(), None
        case name if name in flags.NAMES:
            splits = flags.generate(name, dataset.seed)
        case name:
            splits = official.read(name, data_dir)
    return checked(dataset, dataset.path or dataset.target or dataset.name, *splits)


def target_fingerprint(dataset: Dataset) -> str:
    """Only loading a Dataset tells which files it reads, so its samples are what is hashed."""
    content = hashlib.sha256()
    for split in filter(None, user.read_target(dataset)):
        for array in split:
            content.update(np.ascontiguousarray(array).tobytes())
    return content.hexdigest()[:16]


def _digits() -> Labelled:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images, digits.target
