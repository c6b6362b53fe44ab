"""Which method trains an experiment, and on how many threads."""

from typing import NamedTuple

from multiact.errors import InputError
from multiact.spec.methods import SINGLE, Method
from multiact.spec.run import Experiment
from multiact.worker import devices
from multiact.worker.preflight import Profile

# A step with fewer multiplications than this is bound by overhead: threads only slow it down.
_HEAVY = 40_000_000


class Choice(NamedTuple):
    method: Method
    threads: int
    note: str | None = None


def choose(
    experiment: Experiment, profile: Profile, engine: str, device: str, spare_cores: int
) -> Choice:
    is_heavy = profile.multiplications * experiment.training.batch_size > _HEAVY
    threads = spare_cores if is_heavy else 1
    if engine == "single":
        return Choice(SINGLE, threads)
    reason = profile.untraceable
    if experiment.architecture.target:
        reason = f"{experiment.architecture.name} is not a layer list"
    if reason and engine == "pack":
        raise InputError(f"engine=pack is not possible: {reason}")
    if not reason and engine == "auto" and device == "cpu" and is_heavy:
        reason = _pytorch_is_faster(experiment, profile, threads)
    if reason:
        return Choice(SINGLE, threads, f"Using engine=single where {reason}")
    return Choice(devices.fastest_method(device), threads)


def _pytorch_is_faster(experiment: Experiment, profile: Profile, threads: int) -> str | None:
    if profile.wide_multiplications > profile.multiplications / 2:
        return "convolutions are wide enough for PyTorch to run them at full speed"
    kinds: set[str] = {layer.kind for layer in experiment.architecture.layers}
    without_kernels = kinds & {"batch_norm", "dropout"}
    if threads > 1 and without_kernels:
        return f"only PyTorch can spread {min(without_kernels)} over idle cores"
    return None
