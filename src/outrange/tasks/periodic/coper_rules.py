"""The rules that combine two periodic sequences.

A rule takes `a` and `b`, each already repeated to the answer's length (examples × length), and
`cycle`, the lcm of their periods. It returns integers of the same shape; the task applies the
modulus. A user's own rule is one such function, named as `rule = "my_file.py:function"`.
"""

import numpy as np
from numpy.typing import NDArray

from outrange.usercode.registry import Entry, Registry

Digits = NDArray[np.int64]

RULES = Registry(
    "rule",
    Entry("add", f"{__name__}:add", "a[t] + b[t]"),
    Entry("alternating", f"{__name__}:alternating", "a[t] + (-1)^t b[t]"),
    Entry("convolution", f"{__name__}:convolution", "sum of a[t-k] b[k] for k up to t"),
    Entry("circular-convolution", f"{__name__}:circular", "sum of a[n] b[t-n] over one cycle"),
)


def add(a: Digits, b: Digits, cycle: int) -> Digits:
    return a + b


def alternating(a: Digits, b: Digits, cycle: int) -> Digits:
    return a + b * (1 - 2 * (np.arange(a.shape[1]) % 2))


def convolution(a: Digits, b: Digits, cycle: int) -> Digits:
    length = a.shape[1]
    # Room for twice the length keeps the end from wrapping around; a power of two is fastest.
    return _convolve(a, b, 1 << (2 * length - 1).bit_length())[:, :length]


def circular(a: Digits, b: Digits, cycle: int) -> Digits:
    return np.tile(_convolve(a[:, :cycle], b[:, :cycle], cycle), a.shape[1] // cycle)


def _convolve(a: Digits, b: Digits, size: int) -> Digits:
    # Sums stay below 1e9, where a float64 transform is off by far less than a half.
    product = np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(b, size), size)
    return np.rint(product).astype(np.int64)
