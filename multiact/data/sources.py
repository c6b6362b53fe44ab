"""From a data set's settings to its samples."""

from dataclasses import replace
from pathlib import Path

from multiact.data import archives, flags, folders, official, texts, user
from multiact.data.samples import Labelled, Samples, checked
from multiact.errors import naming
from multiact.nn.randomness import seeded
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
    if dataset.source == "shakespeare":
        return texts.read_text(official.shakespeare(data_dir), dataset)
    if dataset.source == "text":
        with naming(dataset.origin):
            return texts.read_text(path, dataset)
    if dataset.source == "table":
        from multiact.data.tables.reading import read_table

        with naming(dataset.origin):
            return read_table(dataset)

    skipped = None
    if dataset.source == "folder":
        layout = folders.layout_of(path)
        splits = user.read_folder(layout, dataset.image_size)
        skipped = f"{layout.skipped:,} files" if layout.skipped else None
    else:
        splits = _splits(dataset, data_dir)
    with naming(dataset.origin):
        samples = checked(dataset, splits)
    is_the_users = dataset.path or dataset.target
    return replace(samples, skipped=skipped, note=samples.note if is_the_users else None)


def _splits(dataset: Dataset, data_dir: Path) -> dict[str, Labelled]:
    match dataset.source:
        case None:
            return user.read_target(dataset)
        case "npz":
            return archives.read_npz(Path(dataset.path or ""))
        case "digits":
            return {"train": _digits()}
        case "mnist1d":
            train, test = _mnist1d()
        case name if name in flags.NAMES:
            train, test = flags.generate(name, dataset.seed)
        case name:
            train, test = official.read(name, data_dir)
    return {"train": train, "test": test}


def _digits() -> Labelled:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images, digits.target


def _mnist1d() -> tuple[Labelled, Labelled]:
    from mnist1d.data import make_dataset

    with seeded(0):  # it seeds the global generators with a seed of its own, which this undoes
        made = make_dataset()
    return (made["x"], made["y"]), (made["x_test"], made["y_test"])
