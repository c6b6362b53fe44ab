"""Compiling a kernel once per machine."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import codegen
from platformdirs import user_cache_path

from multiact.training import optimizers

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba notices a change to a kernel's own file only, so the cache is named after all of them.
_FILES = [*sorted(Path(__file__).parent.glob("*.py")), Path(optimizers.__file__)]
_SOURCES = b"".join(path.read_bytes() for path in _FILES)
_CACHE = user_cache_path("multiact") / "kernels" / hashlib.sha256(_SOURCES).hexdigest()[:16]


def kernel(function: Function) -> Function:
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    try:
        # Kernels allocate nothing, and without the runtime they skip all reference counting.
        return cast(
            Function, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function)
        )
    finally:
        numba.config.CACHE_DIR = usual


def inlined(function: Function) -> Function:
    """A part of a kernel."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """An operation that `define` gives as a signature and a function that emits LLVM code."""
    return cast(Callable[..., Any], extending.intrinsic(define))


def cpu_has(feature: str) -> bool:
    features = numba.config.CPU_FEATURES
    return f"+{feature}" in (codegen.get_host_cpu_features() if features is None else features)
