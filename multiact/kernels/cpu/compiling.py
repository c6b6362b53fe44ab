"""Compiling a kernel once per machine."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import caching, codegen
from platformdirs import user_cache_path

from multiact.nn import randomness
from multiact.training import optimizers

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba notices a change to a kernel's own file only, so the cache is named after all of them.
_FILES = [
    *sorted(Path(__file__).parent.glob("*.py")),
    Path(optimizers.__file__),
    Path(randomness.__file__),
]
_SOURCES = b"".join(path.read_bytes() for path in _FILES)
_CACHE = user_cache_path("multiact") / "kernels" / hashlib.sha256(_SOURCES).hexdigest()[:16]


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so one that is damaged or cannot be written must stop nothing."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a truncated file can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, data)


def kernel(function: Function) -> Function:
    # Kernels allocate nothing, and without the runtime they skip all reference counting.
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    with suppress(RuntimeError):  # Numba has found no folder that it may write to
        compiled._cache = _ForgivingCache(function)
    numba.config.CACHE_DIR = usual
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A part of a kernel."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """An operation that `define` gives as a signature and a function that emits LLVM code."""
    return cast(Callable[..., Any], extending.intrinsic(define))


def cpu_has(feature: str) -> bool:
    features = numba.config.CPU_FEATURES
    return f"+{feature}" in (codegen.get_host_cpu_features() if features is None else features)
