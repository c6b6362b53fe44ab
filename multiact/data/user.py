"""The user's data: a folder of images, or any torch Dataset."""

import inspect
import random
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from multiact.data.folders import Layout, is_deep, opened, upright_size
from multiact.data.samples import Array, Labelled, check_room
from multiact.errors import InputError
from multiact.spec.importing import imported, instantiated
from multiact.spec.run import Dataset

_LARGEST_DEFAULT_SIDE = 128
_GREY_MODES = ("1", "L", "LA")


def read_folder(layout: Layout, side: int | None) -> dict[str, Labelled]:
    """By split."""
    headers = {path: opened(path) for split in layout.labelled.values() for path, _ in split}
    deep, shallow = ([p for p in headers if is_deep(headers[p]) == each] for each in (True, False))
    if deep and shallow:
        raise InputError(f"{deep[0]} has more bits a pixel than {shallow[0]}: save all alike")
    training = [headers[path] for path, _ in layout.labelled["train"]]
    mode = "F" if deep else "L" if all(each.mode in _GREY_MODES for each in training) else "RGB"
    width, height = Counter(map(upright_size, training)).most_common(1)[0][0]
    shrink = min(1, _LARGEST_DEFAULT_SIDE / max(width, height))
    size = (side, side) if side else (max(1, round(width * shrink)), max(1, round(height * shrink)))
    bytes_per_pixel = {"L": 1, "RGB": 3, "F": 4}[mode]
    described = f"{layout.root}: {len(headers):,} images of {size[0]}×{size[1]} pixels"
    check_room(len(headers) * size[0] * size[1] * bytes_per_pixel, described)
    return {
        name: (
            np.stack([_pixels(path, mode, size) for path, _ in split]),
            np.array([label for _, label in split]),
        )
        for name, split in layout.labelled.items()
    }


def _pixels(path: Path, mode: str, size: tuple[int, int]) -> Array:
    image = ImageOps.exif_transpose(opened(path, decode=True))
    if image.has_transparency_data and mode != "F":  # a drawing may be all in its alpha
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR))


def read_target(dataset: Dataset) -> dict[str, Labelled]:
    """The test split is built with `test_args`, or with `train=False` where that is an argument."""
    assert dataset.target is not None
    factory = imported(dataset.target)
    args, test_args = dataset.args, dataset.test_args
    if test_args is None and "train" in inspect.signature(factory).parameters:
        args, test_args = args | {"train": True}, {"train": False}
    try:
        splits = {"train": _stacked(factory, args, dataset.seed)}
        if test_args is not None:
            splits["test"] = _stacked(factory, args | test_args, dataset.seed)
        return splits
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
