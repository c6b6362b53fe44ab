"""Randomness inside models: hashed bits for ours, and seeded generators for the user's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

RANGE = 2**32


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
    return scrambled(scrambled((counter + (key >> 32)) % RANGE) ^ (key % RANGE))


def key_of_pass(key: Tensor, pass_number: Tensor) -> Tensor:
    return key + random_bits(key, pass_number) * 2**20


def scrambled(bits: Tensor) -> Tensor:
    for _ in range(2):
        bits = ((bits >> 16) ^ bits) * 0x45D9F3B & (RANGE - 1)
    return (bits >> 16) ^ bits
