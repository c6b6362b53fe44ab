"""Which files make up a user's data set. Imports no torch."""

import os
from pathlib import Path

_IMAGE_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}


def is_stray(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "@eaDir", "$RECYCLE"))


def is_image(path: Path, root: Path) -> bool:
    hidden = any(map(is_stray, path.relative_to(root).parts))
    return not hidden and path.suffix.lower() in _IMAGE_SUFFIXES


def images_under(root: Path) -> list[Path]:
    # Links are followed, as ImageFolder follows them.
    walked = os.walk(root, followlinks=True)
    files = (Path(folder, name) for folder, _, names in walked for name in names)
    return [file for file in files if is_image(file, root)]
