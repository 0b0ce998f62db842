"""Every random number comes from (seed, purpose, step), so any step can be made again alone."""

import hashlib

import numpy as np


def derive_seed(seed: int, purpose: str, step: int = 0) -> int:
    digest = hashlib.sha256(f"{seed}/{purpose}/{step}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1  # torch wants it to fit a signed 64-bit int


def derive_rng(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose, step))
