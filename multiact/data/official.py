"""MNIST, Fashion-MNIST and CIFAR-10 through torchvision: downloaded once, verified every time."""

import hashlib
import http.client
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from filelock import FileLock

from multiact.data.samples import Labelled
from multiact.errors import InputError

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
    archives: list[Archive]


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
CLASS_NAMES = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10"}


def read(source: str, root: Path) -> tuple[Labelled, Labelled]:
    """The training and the test split."""
    from torchvision import datasets

    ensure_present(layout_of(source), root)
    splits = [getattr(datasets, CLASS_NAMES[source])(root, train=train) for train in (True, False)]
    train, test = [(np.asarray(split.data), np.asarray(split.targets)) for split in splits]
    return train, test


def layout_of(source: str) -> Layout:
    from torchvision import datasets

    name = CLASS_NAMES[source]
    known = getattr(datasets, name)
    if source == "cifar10":
        listed = [*known.train_list, *known.test_list, (known.meta["filename"], known.meta["md5"])]
        files = {f"{known.base_folder}/{file}": md5 for file, md5 in listed}
        return Layout("", files, [Archive([known.url], known.tgz_md5)])
    archives = [
        Archive([mirror + file for mirror in known.mirrors], md5) for file, md5 in known.resources
    ]
    return Layout(f"{name}/raw", dict(zip(_IDX_FILES, _IDX_MD5[name], strict=True)), archives)


def ensure_present(layout: Layout, root: Path) -> None:
    folder = root / layout.folder
    if not all((folder / file).exists() for file in layout.files):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".download.lock"):
                _fetch_missing(layout, folder)
        except OSError as error:
            wanted = "".join(f"\n  {archive.urls[-1]}" for archive in layout.archives)
            raise InputError(
                f"cannot download the data ({error}). Put these files, as they are, in "
                f"{folder}, or point data_dir at a torchvision root:{wanted}"
            ) from error
    for file, md5 in layout.files.items():
        _verify(folder / file, md5)


def _fetch_missing(layout: Layout, folder: Path) -> None:
    from torchvision.datasets.utils import extract_archive

    missing = [file for file in layout.files if not (folder / file).exists()]
    if not missing:  # another process held the lock, and has done the work
        return
    staging = folder / ".download"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        for archive in layout.archives:
            if not (folder / archive.name).exists():
                _download(archive, staging / archive.name).replace(folder / archive.name)
            _verify(folder / archive.name, archive.md5)
            extract_archive(folder / archive.name, staging)
        for file in missing:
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
