"""Where the workers of this machine run."""

from contextlib import suppress
from pathlib import Path

import joblib
import psutil
import torch

from multiact.errors import InputError
from multiact.spec.options import Options

_BYTES_PER_WORKER = 3 * 2**29
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")


def local_devices(options: Options) -> list[str]:
    """One for each worker."""
    count = 0 if options.device == "cpu" else torch.cuda.device_count()
    gpus = [f"cuda:{index}" for index in range(count)]
    if options.device.startswith("cuda"):
        if not gpus:
            raise InputError(f"device={options.device}, but PyTorch sees no GPU. Try device=cpu")
        if options.device not in ("cuda", *gpus):
            raise InputError(f"device={options.device}, but PyTorch sees only {', '.join(gpus)}")
        gpus = gpus if options.device == "cuda" else [options.device]
    usable = gpus or ["cpu"] * _cpu_workers()
    return [usable[index % len(usable)] for index in range(options.workers or len(usable))]


def _cpu_workers() -> int:
    """A worker for each core that affinity and cgroup allow, as far as memory goes."""
    memory = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # there is no cgroup, or it says "max"
        memory = min(memory, int(_CGROUP_MEMORY.read_text()))
    return int(max(1, min(joblib.cpu_count(), memory // _BYTES_PER_WORKER)))
