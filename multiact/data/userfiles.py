"""Which files make up a user's data set, and a digest of their content. Imports no torch."""

import hashlib
import os
from pathlib import Path

from multiact.errors import InputError
from multiact.spec.base import digest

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


def content_fingerprint(source: str, path: Path) -> str:
    if not (path.is_file() if source == "npz" else path.is_dir()):
        raise InputError(f"dataset.path: {path} is not a {'file' if source == 'npz' else 'folder'}")
    if source == "npz":
        return _sha256(path)[:16]
    return digest({file.relative_to(path).as_posix(): _sha256(file) for file in _images(path)})


def _images(root: Path) -> list[Path]:
    # Links are followed, as ImageFolder follows them.
    walked = os.walk(root, followlinks=True)
    files = (Path(folder, name) for folder, _, names in walked for name in names)
    return [file for file in files if is_image(file, root)]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
