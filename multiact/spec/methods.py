"""The ways of training a pack, from the fastest down to plain PyTorch."""

from typing import Literal, NamedTuple


class Method(NamedTuple):
    engine: Literal["pack", "single"]
    backend: Literal["numba", "triton", "pytorch"] = "pytorch"
    captured: bool = False  # whether steps are replayed as a CUDA graph

    def __str__(self) -> str:
        if self.engine == "single":
            return "plain PyTorch"
        if self.backend == "numba":
            return "CPU kernels"
        arithmetic = "fused kernels" if self.backend == "triton" else "PyTorch operations"
        return f"{arithmetic}, {'captured' if self.captured else 'eager'}"

    def stepped_down(self, capture_failed: bool = False) -> "Method":
        """What to try when this has gone wrong."""
        if self.backend == "triton" and not capture_failed:
            return self._replace(backend="pytorch")
        return self._replace(captured=False) if self.captured else SINGLE


SINGLE = Method("single")
CPU_KERNELS = Method("pack", "numba")
FUSED = Method("pack", "triton", captured=True)
OPERATIONS = Method("pack", "pytorch", captured=True)
