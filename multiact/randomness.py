"""Random streams keyed by seed and purpose, so that no run depends on its company in a pack."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

RANGE = 2**32


def stream_key(seed: int, purpose: str, *position: int) -> int:
    """A number below 2**62 that names one stream."""
    name = repr((seed, purpose, *position)).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest()) >> 2


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    return np.random.default_rng(stream_key(seed, purpose, *position))


def seed_global_generators(key: int) -> None:
    """For the user's code, which may draw from Python, NumPy or PyTorch."""
    random.seed(key)
    np.random.seed(key % RANGE)
    torch.default_generator.manual_seed(key)


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Seed the global generators, and afterwards put them back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            seed_global_generators(key)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def random_bits(key: Tensor, counter: Tensor) -> Tensor:
    """Number `counter` of the stream `key`, uniform below RANGE.

    A hash, not a generator: it has no state, gives the same bits on any device, and can be
    compiled and captured in a CUDA graph.
    """
    return _scrambled(_scrambled((counter + (key >> 32)) % RANGE) ^ (key % RANGE))


def _scrambled(bits: Tensor) -> Tensor:
    for _ in range(2):
        bits = ((bits >> 16) ^ bits) * 0x45D9F3B & (RANGE - 1)
    return (bits >> 16) ^ bits
