"""From a data set's settings to its samples."""

from dataclasses import replace
from pathlib import Path

from multiact.data import archives, flags, folders, official, user
from multiact.data.samples import Labelled, Samples, checked
from multiact.spec.run import Dataset

# Beside the data set in use, a process keeps others up to this size, so that each is read once.
_SPARE_BYTES = 2**29
_loaded: dict[tuple[Dataset, Path], Samples] = {}  # the one that was used last comes last


def load_samples(dataset: Dataset, data_dir: Path) -> Samples:
    key = dataset.model_copy(update={"fingerprint": None}) if dataset.target else dataset, data_dir
    samples = _loaded.pop(key, None)
    while sum(each.nbytes for each in _loaded.values()) > _SPARE_BYTES:
        del _loaded[next(iter(_loaded))]
    _loaded[key] = samples or _read(dataset, data_dir)
    return _loaded[key]


def _read(dataset: Dataset, data_dir: Path) -> Samples:
    path, skipped = Path(dataset.path or ""), 0
    match dataset.source:
        case None:
            splits = user.read_target(dataset)
        case "npz":
            splits = archives.read_npz(path)
        case "folder":
            layout = folders.layout_of(path)
            splits, skipped = user.read_folder(layout, dataset.image_size), layout.skipped
        case "digits":
            splits = {"train": _digits()}
        case name:
            is_a_flag = name in flags.NAMES
            pair = (
                flags.generate(name, dataset.seed) if is_a_flag else official.read(name, data_dir)
            )
            splits = dict(zip(("train", "test"), pair, strict=True))
    return replace(checked(dataset, splits), skipped=skipped)


def _digits() -> Labelled:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images, digits.target
