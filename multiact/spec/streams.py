"""Random streams keyed by seed and purpose, so that no run depends on its company in a pack."""

import hashlib

import numpy as np


def stream_key(seed: int, purpose: str, *position: int) -> int:
    """A number below 2**62 that names one stream."""
    name = repr((seed, purpose, *position)).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest()) >> 2


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    return np.random.default_rng(stream_key(seed, purpose, *position))
