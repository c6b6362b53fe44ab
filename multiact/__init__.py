"""Does a choice of activation functions really help? The library behind the `multiact` command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from multiact.errors import InputError, RunFailed

if TYPE_CHECKING:
    from multiact.conversion.converting import convert
    from multiact.library.comparing import compare
    from multiact.library.loading import load
    from multiact.library.sweeping import sweep
    from multiact.nn.activation import MultiActivation

__all__ = ["InputError", "MultiActivation", "RunFailed", "compare", "convert", "load", "sweep"]

_HOMES = {
    "MultiActivation": "nn.activation",
    "compare": "library.comparing",
    "convert": "conversion.converting",
    "load": "library.loading",
    "sweep": "library.sweeping",
}


def __getattr__(name: str) -> Any:
    # Imported on demand, so that planning and collecting never pay for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'multiact' has no attribute {name!r}")
    return getattr(import_module(f"multiact.{_HOMES[name]}"), name)
