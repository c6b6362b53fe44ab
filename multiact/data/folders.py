"""Which images of a folder belong to which split and class. Imports no torch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from multiact.data.samples import SPLIT_NAMES
from multiact.errors import InputError

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_STRAYS = (".", "__MACOSX", "@eaDir", "$RECYCLE")
_ORIENTATION = 0x0112  # the EXIF tag, whose values from 5 on swap width and height


@dataclass(frozen=True)
class Layout:
    """`root/class/image`, or that under a folder for each split."""

    root: Path
    images: list[Path]  # all under the root, by whatever link
    splits: dict[str, Path]
    labelled: dict[str, list[tuple[Path, str]]]  # for each split: each file once, with its class
    skipped: int  # files that are no images, outside the classes or repeated

    @property
    def is_as_in_version_0_1(self) -> bool:
        """Which knew fewer names of splits, and misread some links and images."""
        names = {folder.name.lower() for folder in self.splits.values() if folder != self.root}
        is_known = names <= {"train", "test", "val", "valid", "validation"} and len(names) < 3
        if not is_known or len({each.resolve() for each in self.images}) < len(self.images):
            return False
        headers = (opened(path) for split in self.labelled.values() for path, _ in split)
        return not any(is_deep(each) or upright_size(each) != each.size for each in headers)


def layout_of(root: Path) -> Layout:
    files = list(_files_under(root, []))
    images = [file for file in files if file.suffix.lower() in _SUFFIXES]
    splits = _splits_in(root)
    listed = [
        (name, image, image.relative_to(folder).parts[0])
        for name, folder in splits.items()
        for image in images
        if folder in image.parents[1:]
    ]
    # Of several ways to one file, that without a link is the one that its owner means.
    ways = sorted((image for _, image, _ in listed), key=lambda each: _is_linked(each, root))
    kept = set({image.resolve(): image for image in reversed(ways)}.values())
    labelled: dict[str, list[tuple[Path, str]]] = {name: [] for name in splits}
    for name, image, label in sorted(listed, key=lambda e: (e[2], str(e[1].parent), e[1].name)):
        if image in kept:
            labelled[name].append((image, label))
    for name, folder in splits.items():
        if not labelled[name]:
            raise InputError(f"{folder} should hold a folder of images for each class")
    return Layout(root, images, splits, labelled, len(files) - len(kept))


def opened(path: Path, decode: bool = False) -> Image.Image:
    try:
        with Image.open(path) as image:
            if decode:
                image.load()
            return image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image: {error}") from error


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits for a pixel's brightness."""
    return image.mode.startswith(("I", "F"))


def upright_size(image: Image.Image) -> tuple[int, int]:
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    return (image.height, image.width) if exif.get(_ORIENTATION, 1) >= 5 else image.size


def _splits_in(root: Path) -> dict[str, Path]:
    found: dict[str, list[Path]] = {name: [] for name in SPLIT_NAMES}
    for folder in _folders_in(root):
        for name, words in SPLIT_NAMES.items():
            pattern = rf"(.+[-_ ])?({words})([-_ ]?(set|data|images))?"
            if re.fullmatch(pattern, folder.name, re.IGNORECASE) and _folders_in(folder):
                found[name].append(folder)
    if not found["train"]:
        return {"train": root}
    for name, (first, *others) in ((name, each) for name, each in found.items() if each):
        if others:
            raise InputError(f"both {first} and {others[0]} look like the {name} split: move one")
    return {name: folders[0] for name, folders in found.items() if folders}


def _folders_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith(_STRAYS))


def _files_under(folder: Path, above: list[Path]) -> Iterator[Path]:
    """Links are followed, unless they lead back to where they lie."""
    above = [*above, folder.resolve()]
    for path in folder.iterdir():
        if path.name.startswith(_STRAYS):
            continue
        if path.is_dir():
            if not any(each.is_relative_to(path.resolve()) for each in above):
                yield from _files_under(path, above)
        elif path.exists() or path.suffix.lower() not in ("", *_SUFFIXES):
            yield path
        else:
            raise InputError(f"{path} is a link to {path.readlink()}, which does not exist")


def _is_linked(image: Path, root: Path) -> bool:
    return image.resolve() != root.resolve() / image.relative_to(root)
