"""Primes, and functions of an integer's prime factors."""

from collections.abc import Callable
from functools import lru_cache
from math import isqrt, prod

import numpy as np
from flint import fmpz
from numpy.typing import NDArray

from outrange.forecast.rules.limits import require

MAX_SIEVED = 1 << 25
MAX_FACTORED = 1 << 40


@lru_cache(maxsize=16)
def primes_below(end: int) -> NDArray[np.intp]:
    sieve = np.ones(end, dtype=bool)
    sieve[:2] = False
    for number in range(2, isqrt(end) + 1):
        if sieve[number]:
            sieve[number * number :: number] = False
    return np.flatnonzero(sieve)


def nth_prime(n: int) -> int:
    end = (n + 3) * (n + 3).bit_length()  # above the nth prime, which is about n ln n
    require(n > 0 and end <= MAX_SIEVED)
    return int(primes_below(1 << max(end.bit_length(), 14))[n - 1])


@lru_cache(maxsize=4096)
def factors(number: int) -> tuple[tuple[int, int], ...]:
    """Each prime factor with its exponent."""
    require(0 < number <= MAX_FACTORED)
    return tuple((int(prime), exponent) for prime, exponent in fmpz(number).factor())


def totient(number: int) -> int:
    return prod((p - 1) * p ** (e - 1) for p, e in factors(number))


def divisor_sum(number: int) -> int:
    return prod((p ** (e + 1) - 1) // (p - 1) for p, e in factors(number))


def divisor_count(number: int) -> int:
    return prod(e + 1 for _, e in factors(number))


FACTOR_FUNCTIONS: dict[str, Callable[[int], int]] = {
    "count_of_prime_factors({})": lambda k: sum(e for _, e in factors(k)),
    "count_of_distinct_primes({})": lambda k: len(factors(k)),
    "largest_prime_exponent({})": lambda k: max((e for _, e in factors(k)), default=0),
    "smallest_prime_exponent({})": lambda k: min((e for _, e in factors(k)), default=0),
    "largest_prime_factor({})": lambda k: max((p for p, _ in factors(k)), default=1),
    "smallest_prime_factor({})": lambda k: min((p for p, _ in factors(k)), default=1),
    "count_of_divisors({})": divisor_count,
    "moebius({})": lambda k: prod(-(e == 1) for _, e in factors(k)),
}
