"""The standard data sets, in torchvision's layout: fetched once, verified every time.

torchvision says where they are to be had. The most used are read here, since importing it takes
longer than reading them.
"""

import hashlib
import http.client
import logging
import pickle
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

from multiact.data.samples import Array, Labelled
from multiact.disk.locks import locked
from multiact.errors import InputError, StoreError

TIMEOUT_SECONDS = 30
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    urls: list[str]
    md5: str

    @property
    def name(self) -> str:
        return self.urls[0].rpartition("/")[2]


@dataclass(frozen=True)
class Layout:
    """Where a data set lies under a torchvision root. `files` maps paths in `folder` to MD5s."""

    folder: str
    files: dict[str, str]
    archives: Callable[[], list[Archive]]


# torchvision knows the MD5 of the archives only, and would load a truncated unpacked file.
_IDX_FILES = [
    f"{split}-{part}-ubyte"
    for split in ("train", "t10k")
    for part in ("images-idx3", "labels-idx1")
]
_IDX_MD5 = {
    "MNIST": [
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ],
    "FashionMNIST": [
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ],
}
_CIFAR_MD5 = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
    "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
}
_SHAKESPEARE = Archive(
    ["https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"],
    "6fb458f1232090904fb40fe944165e91",
)
CLASS_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "svhn": "SVHN",
}
# The shape of a sample, and the number of classes.
OUTLINES = {
    **dict.fromkeys(("mnist", "fashion_mnist"), ((1, 28, 28), 10)),
    **dict.fromkeys(("cifar10", "svhn"), ((3, 32, 32), 10)),
    "cifar100": ((3, 32, 32), 100),
}


def read(source: str, root: Path) -> tuple[Labelled, Labelled]:
    """The training and the test split."""
    layout = layout_of(source)
    ensure_present(layout, root)
    paths = [root / layout.folder / file for file in layout.files]
    if source == "cifar100":
        train, test = (_known(source)(root, train=each) for each in (True, False))
        return (train.data, np.array(train.targets)), (test.data, np.array(test.targets))
    if source == "svhn":
        train, test = (_known(source)(root, split=each) for each in ("train", "test"))
        return (train.data, train.labels), (test.data, test.labels)
    if source == "cifar10":
        return _cifar_batches(paths[:5]), _cifar_batches(paths[5:6])
    images, labels, test_images, test_labels = map(_idx_array, paths)
    return (images, labels), (test_images, test_labels)


def shakespeare(root: Path) -> Path:
    layout = Layout("shakespeare", {_SHAKESPEARE.name: _SHAKESPEARE.md5}, lambda: [_SHAKESPEARE])
    ensure_present(layout, root)
    return root / layout.folder / _SHAKESPEARE.name


def layout_of(source: str) -> Layout:
    archives = partial(_archives, source)
    if source == "svhn":
        return Layout("", {each.name: each.md5 for each in archives()}, archives)
    if source == "cifar100":
        known = _known(source)
        files = [*known.train_list, *known.test_list, (known.meta["filename"], known.meta["md5"])]
        return Layout("", {f"{known.base_folder}/{file}": md5 for file, md5 in files}, archives)
    if source == "cifar10":
        return Layout("", {f"cifar-10-batches-py/{f}": m for f, m in _CIFAR_MD5.items()}, archives)
    name = CLASS_NAMES[source]
    return Layout(f"{name}/raw", dict(zip(_IDX_FILES, _IDX_MD5[name], strict=True)), archives)


def _known(source: str) -> Any:
    """torchvision's class for it."""
    from torchvision import datasets

    return getattr(datasets, CLASS_NAMES[source])


def _archives(source: str) -> list[Archive]:
    known = _known(source)
    if source == "svhn":
        listed = (known.split_list[split] for split in ("train", "test"))
        return [Archive([url], md5) for url, _, md5 in listed]
    if source.startswith("cifar"):
        return [Archive([known.url], known.tgz_md5)]
    return [Archive([each + file for each in known.mirrors], md5) for file, md5 in known.resources]


def _idx_array(path: Path) -> Array:
    content = np.fromfile(path, np.uint8)
    end_of_header = 4 + 4 * int(content[3])  # the fourth byte counts the axes
    return content[end_of_header:].reshape(content[4:end_of_header].view(">u4"))


def _cifar_batches(paths: list[Path]) -> Labelled:
    # These are pickles, which is safe because their checksums have just been verified.
    batches = [pickle.loads(path.read_bytes(), encoding="latin1") for path in paths]
    images, labels = (np.concatenate([each[key] for each in batches]) for key in ("data", "labels"))
    return images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def ensure_present(layout: Layout, root: Path) -> None:
    folder = root / layout.folder
    if not all((folder / file).exists() for file in layout.files):
        try:
            with locked(folder, [".download"]):
                _fetch_missing(layout, folder)
        except (OSError, StoreError) as error:
            wanted = "".join(f"\n  {archive.urls[-1]}" for archive in layout.archives())
            raise InputError(
                f"cannot download the data ({error}). Put these files, as they are, in "
                f"{folder}, or point data_dir at a torchvision root:{wanted}"
            ) from error
    with ThreadPoolExecutor() as threads:
        list(threads.map(_verify, [folder / file for file in layout.files], layout.files.values()))


def _fetch_missing(layout: Layout, folder: Path) -> None:
    from torchvision.datasets.utils import extract_archive

    missing = [file for file in layout.files if not (folder / file).exists()]
    if not missing:  # another process held the lock, and has done the work
        return
    staging = folder / ".download"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        for archive in layout.archives():
            if not (folder / archive.name).exists():
                _download(archive, staging / archive.name).replace(folder / archive.name)
            _verify(folder / archive.name, archive.md5)
            if archive.name not in layout.files:  # or else it is used as it is
                extract_archive(folder / archive.name, staging)
        for file in (file for file in missing if not (folder / file).exists()):
            (folder / file).parent.mkdir(exist_ok=True)
            (staging / file).replace(folder / file)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(archive: Archive, target: Path) -> Path:
    problems = []
    for url in archive.urls:
        log.info("Downloading %s", url)
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response, target.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, http.client.HTTPException) as error:
            problems.append(f"{url}: {error}")
        else:
            if _md5(target) == archive.md5:
                return target
            problems.append(f"{url}: wrong checksum")
    raise OSError("; ".join(problems))


def _verify(path: Path, md5: str) -> None:
    if _md5(path) != md5:
        raise InputError(
            f"{path} is truncated or not the official file. Delete it, and it is fetched again"
        )


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
