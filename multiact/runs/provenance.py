"""What a result was made with."""

import platform
import subprocess
from functools import cache
from importlib import metadata
from typing import Any

_PACKAGES = ("multiact", "torch", "torchvision", "numpy", "numba", "hydra-core")


@cache
def provenance() -> dict[str, Any]:
    versions = {package: metadata.version(package) for package in _PACKAGES}
    return {"versions": versions | {"python": platform.python_version()}, "git_commit": _commit()}


def _commit() -> str | None:
    """Of the working folder's repository, where the user's configs and code are."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
