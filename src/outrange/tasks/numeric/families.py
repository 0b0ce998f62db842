"""Nine families of number sequences. A sequence follows from its family and its id alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrange.tasks.holdout import scramble

TERMS = 40
# The main parameter reaches half its range past the top.
REACH = 1.5
NOISE = 0.05
_N = np.arange(TERMS)

Numbers = NDArray[Any]


@dataclass(frozen=True)
class Dice:
    """Random numbers that follow from sequences' ids: one row for each."""

    ids: NDArray[np.int64]
    as_report: bool
    """The report's parameters: whole numbers in more families, and one Fibonacci sequence."""

    def real(self, purpose: int | Numbers, low: Any, high: Any) -> Numbers:
        salt = scramble(np.atleast_1d(purpose).astype(np.uint64) + np.uint64(1))
        bits = scramble(scramble(self.ids.astype(np.uint64))[:, None] + salt) >> np.uint64(11)
        drawn: Numbers = low + (high - low) * (bits / 2**53)
        return drawn

    def whole(self, purpose: int, low: Any, high: Any) -> Numbers:
        return np.floor(self.real(purpose, low, high + 1)).astype(np.int64)

    def number(self, purpose: int, low: float, high: float) -> Numbers:
        return self.whole(purpose, low, high) if self.as_report else self.real(purpose, low, high)

    def sign(self, purpose: int) -> Numbers:
        return np.where(self.whole(purpose, 0, 1), 1, -1)


@dataclass(frozen=True)
class Family:
    low: float
    high: float
    """The training range of its main parameter."""
    draw_main: Callable[[Dice, int, float, float], Numbers]
    terms: Callable[[Numbers, Dice], Numbers]
    """From a column of main parameters to sequences × TERMS."""
    slides: bool = True
    """False where a later window is the first window of another sequence of the family."""

    def main(self, dice: Dice) -> Numbers:
        top = self.high if dice.as_report else self.low + REACH * (self.high - self.low)
        return self.draw_main(dice, 0, self.low, top)

    def place(self, main: Any) -> Any:
        """Scale a parameter to 0 at the bottom of the training range, and 1 at its top."""
        return (main - self.low) / (self.high - self.low)


def _constant(value: Numbers, dice: Dice) -> Numbers:
    return np.repeat(value, TERMS, axis=1)


def _linear(slope: Numbers, dice: Dice) -> Numbers:
    return np.asarray(slope * _N + dice.number(1, -100, 100))


def _quadratic(a: Numbers, dice: Dice) -> Numbers:
    return np.asarray(a * _N**2 + dice.number(1, -20, 20) * _N + dice.number(2, -100, 100))


def _logarithmic(c: Numbers, dice: Dice) -> Numbers:
    return np.asarray(np.log(_N + c))


@cache
def _primes(below: int = 31_000) -> NDArray[np.int64]:
    is_prime = np.arange(below) > 1
    for factor in range(2, int(below**0.5) + 1):
        is_prime[factor * factor :: factor] = False
    return np.flatnonzero(is_prime).astype(np.int64)


def _draw_prime(dice: Dice, purpose: int, low: float, high: float) -> Numbers:
    primes = _primes()[(low <= _primes()) & (_primes() <= high)]
    return primes[dice.whole(purpose, 0, len(primes) - 1)]


def _prime(first: Numbers, dice: Dice) -> Numbers:
    return np.asarray(_primes()[np.searchsorted(_primes(), first) + _N])


def _collatz(start: Numbers, dice: Dice) -> Numbers:
    terms = [start]
    while len(terms) < TERMS:
        terms.append(np.where(terms[-1] % 2, 3 * terms[-1] + 1, terms[-1] // 2))
    return np.hstack(terms)


def _draw_larger_term(dice: Dice, purpose: int, low: float, high: float) -> Numbers:
    return dice.whole(purpose, low, low if dice.as_report else int(high))


def _fibonacci(larger: Numbers, dice: Dice) -> Numbers:
    smaller, rising = dice.whole(1, 0, larger), dice.sign(2) > 0
    terms = [np.where(rising, smaller, larger), np.where(rising, larger, smaller)]
    if dice.as_report:
        terms = [0 * larger, larger]
    while len(terms) < TERMS:
        terms.append(terms[-2] + terms[-1])
    return np.hstack(terms)


def _sinusoid(cycles: Numbers, dice: Dice) -> Numbers:
    wave = np.sin(2 * np.pi * (cycles * _N / TERMS + dice.real(1, 0, 1)))
    return np.asarray(dice.real(2, 0.5, 5) * (wave + dice.real(100 + _N, -NOISE, NOISE)))


def _geometric(size_of_ratio: Numbers, dice: Dice) -> Numbers:
    return np.asarray(dice.real(1, -50, 50) * (dice.sign(2) * size_of_ratio) ** _N)


# Forty primes from this one on stay below 20,000.
_LAST_FIRST_PRIME = 19_597

FAMILIES = {
    "constant": Family(-500, 500, Dice.number, _constant),
    "linear": Family(-20, 20, Dice.number, _linear),
    "quadratic": Family(-5, 5, Dice.number, _quadratic),
    "logarithmic": Family(1, 100, Dice.number, _logarithmic),
    "prime": Family(2, _LAST_FIRST_PRIME, _draw_prime, _prime, slides=False),
    "collatz": Family(50, 5000, Dice.whole, _collatz, slides=False),
    "fibonacci": Family(1, 100, _draw_larger_term, _fibonacci),
    "sinusoid": Family(0.5, 3, Dice.real, _sinusoid),
    "geometric": Family(0.5, 2, Dice.real, _geometric),
}
