"""The user's data: an .npz file, a folder of images, or any torch Dataset."""

import inspect
import random
import zlib
from collections import Counter
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from PIL import Image, ImageOps

from multiact.data.files import is_image, is_stray
from multiact.data.samples import Array, Labelled
from multiact.errors import InputError
from multiact.spec.importing import imported, instantiated
from multiact.spec.run import Dataset

Splits = tuple[Labelled, Labelled | None]
_LARGEST_DEFAULT_SIDE = 128
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")


def read_npz(path: Path) -> Splits:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            arrays = {name.lower(): file[name] for name in file.files}
    except (OSError, BadZipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file: {error}") from error
    except ValueError as error:
        hint = "Python objects are never unpickled: save numbers, or strings with .astype(str)"
        raise InputError(f"{path}: {error}. {hint}") from error

    def pair(*names: str) -> Labelled:
        if missing := [name for name in names if name not in arrays]:
            raise InputError(f"{path} has no {missing[0]}; it holds: {', '.join(arrays)}")
        return arrays[names[0]], arrays[names[1]]

    train = pair("x", "y") if arrays.keys() == {"x", "y"} else pair("x_train", "y_train")
    return train, pair("x_test", "y_test") if arrays.keys() & {"x_test", "y_test"} else None


def read_folder(root: Path, side: int | None) -> Splits:
    """`root/class/image`, or `root/train/class/image` with an optional `root/test`."""
    folders = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    nested = "train" in folders and any(
        path.is_dir() and not is_stray(path.name) for path in folders["train"].iterdir()
    )
    held_out = [folders[name] for name in ("test", "val", "valid", "validation") if name in folders]
    listed = [
        _list_images(split) for split in ([folders["train"], *held_out[:1]] if nested else [root])
    ]

    headers = [_opened(path, decode=False) for path, _ in listed[0]]
    mode = "L" if all(image.mode in _GREY_MODES for image in headers) else "RGB"
    width, height = Counter(image.size for image in headers).most_common(1)[0][0]
    shrink = min(1, _LARGEST_DEFAULT_SIDE / max(width, height))
    size = (side, side) if side else (max(1, round(width * shrink)), max(1, round(height * shrink)))

    train, *test = [
        (
            np.stack([_pixels(_opened(path, decode=True), mode, size) for path, _ in split]),
            np.array([label for _, label in split]),
        )
        for split in listed
    ]
    return train, test[0] if test else None


def _list_images(root: Path) -> list[tuple[Path, str]]:
    from torchvision.datasets import ImageFolder

    try:
        found = ImageFolder(
            root, is_valid_file=lambda file: is_image(Path(file), root), allow_empty=True
        )
    except FileNotFoundError as error:
        raise InputError(f"{root} should hold a folder of images for each class") from error
    if not found.samples:
        raise InputError(f"{root} has no images in its class folders")
    return [(Path(file), found.classes[index]) for file, index in found.samples]


def _opened(path: Path, decode: bool) -> Image.Image:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image) if decode else image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image: {error}") from error


def _pixels(image: Image.Image, mode: str, size: tuple[int, int]) -> Array:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # as a viewer shows it; a drawing may be all in its alpha
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR))


def read_target(dataset: Dataset) -> Splits:
    """The test split is built with `test_args`, or with `train=False` where that is an argument."""
    assert dataset.target is not None
    factory = imported(dataset.target)
    args, test_args = dataset.args, dataset.test_args
    if test_args is None and "train" in inspect.signature(factory).parameters:
        args, test_args = args | {"train": True}, {"train": False}
    try:
        train = _stacked(factory, args, dataset.seed)
        return train, None if test_args is None else _stacked(
            factory, args | test_args, dataset.seed
        )
    except Exception as error:
        raise InputError(f"{dataset.target}: {type(error).__name__}: {error}") from error


def _stacked(factory: Any, args: dict[str, Any], seed: int) -> Labelled:
    # Every process must see the same samples, even if the Dataset makes them up or augments them.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    items = factory(**instantiated(args))
    if not isinstance(items, torch.utils.data.IterableDataset):
        items = map(items.__getitem__, range(len(items)))
    inputs, labels = zip(*items, strict=True)
    return np.stack([np.asarray(x) for x in inputs]), np.stack([np.asarray(y) for y in labels])
