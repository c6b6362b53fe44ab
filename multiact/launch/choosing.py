"""Which engine trains an experiment, and on how many threads."""

from typing import NamedTuple

from multiact.errors import InputError
from multiact.kernels.cpu.activations import COMPILED
from multiact.kernels.cpu.compiling import cpu_has
from multiact.launch.preflight import Profile
from multiact.spec.run import Experiment
from multiact.spec.scheme import ACTIVATIONS

# A step with fewer multiplications than this is bound by overhead: threads only slow it down.
_HEAVY = 40_000_000


class Choice(NamedTuple):
    engine: str
    threads: int
    note: str | None = None


def foreign_activations(experiment: Experiment) -> set[str]:
    return experiment.scheme.activations - (ACTIVATIONS.keys() - {"prelu"})


def choose(
    experiment: Experiment, profile: Profile, asked: str, on_cpu: bool, spare_cores: int
) -> Choice:
    heavy = profile.multiplications * experiment.training.batch_size > _HEAVY
    threads = spare_cores if heavy else 1
    if asked == "single":
        return Choice("single", threads)
    reason = _cannot_pack(experiment)
    if reason and asked == "pack":
        raise InputError(f"engine=pack is not possible: {reason}")
    if not reason and asked == "auto" and on_cpu and heavy:
        reason = _pytorch_is_faster(experiment, profile, threads)
    if reason:
        return Choice("single", threads, f"Using engine=single where {reason}")
    return Choice("pack", threads)


def _cannot_pack(experiment: Experiment) -> str | None:
    if experiment.architecture.target:
        return f"{experiment.architecture.name} is not a layer list"
    if foreign := foreign_activations(experiment):
        return f"{min(foreign)} may have parameters, or mix its units"
    return None


def _pytorch_is_faster(experiment: Experiment, profile: Profile, threads: int) -> str | None:
    if profile.wide_multiplications > profile.multiplications / 2:
        return "convolutions are wide enough for PyTorch to run them at full speed"
    kinds: set[str] = {layer.kind for layer in experiment.architecture.layers}
    without_kernels = kinds & {"batch_norm", "dropout"}
    without_kernels |= experiment.scheme.activations - set(COMPILED)
    if experiment.precision == "bfloat16" and "conv" in kinds and cpu_has("avx512bf16"):
        without_kernels.add("bfloat16 convolutions")
    if threads > 1 and without_kernels:
        return f"only PyTorch can spread {min(without_kernels)} over idle cores"
    return None
