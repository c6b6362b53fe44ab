"""Which method trains an experiment, and on how many threads."""

from math import prod
from typing import NamedTuple

import torch

from multiact.engines import layers
from multiact.engines.precision import WIDE_CHANNELS, multiplies_bfloat16
from multiact.errors import InputError
from multiact.spec.methods import SINGLE, Method
from multiact.spec.run import Experiment
from multiact.worker import devices
from multiact.worker.preflight import Profile

# A step with fewer multiplications than this is bound by overhead: threads only slow it down.
_HEAVY = 40_000_000
_MOST_THREADS = 2  # that a pack with 3×3 convolutions keeps busy
_CPU = torch.device("cpu")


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
    reason = profile.untraceable or profile.unpackable
    if experiment.training.weight_decay and experiment.training.decay_on == "matrices":
        reason = reason or "only matrices are decayed"
    if reason and engine == "pack":
        raise InputError(f"engine=pack is not possible: {reason}")
    if not reason and engine == "auto" and device == "cpu" and is_heavy:
        reason = _pytorch_is_faster(experiment, profile, threads)
    if reason:
        return Choice(SINGLE, threads, f"Using engine=single where {reason}")
    return Choice(devices.fastest_method(device), threads)


def _pytorch_is_faster(experiment: Experiment, profile: Profile, threads: int) -> str | None:
    from multiact.engines.numba_layers import has_kernel
    from multiact.engines.numba_products import is_winograd

    borrowed = wide = 0
    for layer, window in profile.layers:
        is_convolution, channels = isinstance(layer, layers.Convolution), layer.inputs[0].shape[0]
        channels //= layer.groups if isinstance(layer, layers.Convolution) else 1
        is_wide = is_convolution and channels >= WIDE_CHANNELS
        rounds = is_wide and experiment.precision == "bfloat16" and multiplies_bfloat16(_CPU)
        if rounds or not has_kernel(layer, window):
            borrowed += prod(layer.shape) + prod(layer.inputs[0].shape)
        elif window and is_wide and not is_winograd(layer, window):
            wide += prod(layer.shape) * channels * window.size**2

    # Each such number changes its layout four times, which costs as much as 50 multiplications.
    if 50 * borrowed > profile.multiplications / 2:
        return f"{experiment.architecture.name} has large layers for which there is no kernel"
    if wide > profile.multiplications / 2:
        return "convolutions are wide enough for PyTorch to run them at full speed"
    if threads > _MOST_THREADS and any(is_winograd(*each) for each in profile.layers):
        return "only PyTorch can spread one run over so many idle cores"
    return None
