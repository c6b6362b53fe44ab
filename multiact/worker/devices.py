"""Where the workers of this machine run, and how a device is set up."""

import logging
import warnings
from importlib.util import find_spec

import torch

from multiact.errors import InputError
from multiact.spec import machine
from multiact.spec.methods import CPU_KERNELS, FUSED, OPERATIONS, Method
from multiact.spec.options import Options
from multiact.worker.messages import UNKNOWN_GPU

log = logging.getLogger(__name__)
_BYTES_PER_WORKER = 3 * 2**29
# On the CPU a pack saves overhead only while its working set stays in the cache.
_CPU_PACK_BYTES = 4 * 2**20
# The rest is for the data, the self-check's copy, and a CUDA graph for each shape of batch.
_SHARE_OF_A_GPU = 1 / 8
_UNKNOWN_GPU_BYTES = 16 * 2**30


def local_devices(options: Options) -> list[str]:
    """One for each worker."""
    usable = [] if options.device == "cpu" else _usable_gpus(options.device)
    if not usable:
        usable = ["cpu"] * max(1, min(machine.cores(), machine.memory_bytes() // _BYTES_PER_WORKER))
    return [usable[index % len(usable)] for index in range(options.workers or len(usable))]


def pack_bytes(device: str) -> int:
    """From total memory, not free memory, so that the same command forms the same packs."""
    if device == "cpu":
        return _CPU_PACK_BYTES
    if device == UNKNOWN_GPU:
        return int(_UNKNOWN_GPU_BYTES * _SHARE_OF_A_GPU)
    return int(torch.cuda.get_device_properties(device).total_memory * _SHARE_OF_A_GPU)


def fastest_method(device: str) -> Method:
    if device == "cpu":
        return CPU_KERNELS
    return FUSED if find_spec("triton") else OPERATIONS


def set_up(device: str) -> None:
    torch.set_flush_denormal(True)  # dead units fill Adam with numbers that slow some CPUs
    if device != "cpu":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True
        # Or float32 would be so in name only. NVIDIA's containers turn TF32 on for dense layers.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False


def _usable_gpus(asked: str) -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if asked != "auto" and not gpus:
        raise InputError(f"device={asked}, but PyTorch sees no GPU. Try device=cpu")
    if asked not in ("auto", "cuda", *gpus):
        raise InputError(f"device={asked}, but PyTorch sees only {', '.join(gpus)}")
    usable: list[str] = []
    troubles = []
    for gpu in [asked] if asked in gpus else gpus:
        if trouble := _trouble_with(gpu, usable):
            troubles.append(f"{gpu} cannot be used ({trouble})")
        else:
            usable.append(gpu)
    if troubles and not usable and asked != "auto":
        raise InputError(f"device={asked}, but {troubles[0]}. Try device=cpu")
    for trouble in troubles:
        log.warning("%s, so training uses %s", trouble, "the others" if usable else "the CPU")
    return usable


def _trouble_with(gpu: str, working: list[str]) -> str | None:
    """A GPU is counted even if its driver is too old, or PyTorch has no code for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # Trying a GPU ties this process to it, so others of the same model are taken on trust.
            if torch.cuda.get_device_name(gpu) not in map(torch.cuda.get_device_name, working):
                torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None
