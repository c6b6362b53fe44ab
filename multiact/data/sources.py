"""From a data set's settings to its samples."""

from pathlib import Path

from multiact.data import flags, official, user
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


def _digits() -> Labelled:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images, digits.target
