"""How much of this machine is ours, under the limits of containers and batch systems."""

import math
from collections.abc import Iterator
from pathlib import Path

import joblib
import psutil

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in limits)])


def cores() -> int:
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in _limits("", "cpu.max")]
    return int(min([joblib.cpu_count(), *quotas]))


def _limits(controller: str, name: str) -> Iterator[list[str]]:
    """From our own cgroup and each one above it. The controller of version 2 has no name."""
    lines = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    for _, controllers, place in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(place.lstrip("/"))
            for file in (_CGROUPS / controller / group / name for group in (own, *own.parents)):
                words = file.read_text().split() if file.exists() else ["max"]
                if words[0] != "max":
                    yield words
