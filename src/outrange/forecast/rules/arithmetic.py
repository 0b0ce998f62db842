"""The functions of an integer that rules are made of: primes, factors and digits."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from itertools import count, groupby, islice, takewhile
from math import prod

from flint import fmpz

from outrange.forecast.rules.limits import SEARCH_BITS, require

MAX_SMALL_PRIME = 1 << 25
MAX_FACTORED = 1 << 40

COMMON_BASES = (10, 2)
OTHER_BASES = range(3, 10)

Digits = Sequence[int]


def is_prime(number: int) -> bool:
    """Tests for a prime. Below 2^64 the test is proven; above, no composite is known to pass."""
    return bool(fmpz(number).is_probable_prime())


def primes_from(start: int) -> Iterator[int]:
    if start <= 2:
        yield 2
    yield from filter(is_prime, count(max(start, 3) | 1, 2))


@lru_cache(maxsize=16)
def _first_primes(how_many: int) -> list[int]:
    return list(islice(primes_from(2), how_many))


def nth_prime(n: int) -> int:
    require(n > 0 and (n + 3) * (n + 3).bit_length() <= MAX_SMALL_PRIME)  # it is about n ln n
    return _first_primes(1 << max(n.bit_length(), 10))[n - 1]


def _factorable(number: int) -> fmpz:
    require(0 < number <= MAX_FACTORED)
    return fmpz(number)


@lru_cache(maxsize=4096)
def factors(number: int) -> tuple[tuple[int, int], ...]:
    """Each prime factor with its exponent."""
    return tuple((int(prime), exponent) for prime, exponent in _factorable(number).factor())


def totient(number: int) -> int:
    return int(_factorable(number).euler_phi())


def divisor_sum(number: int) -> int:
    return int(_factorable(number).divisor_sigma(1))


FACTOR_FUNCTIONS: dict[str, Callable[[int], int]] = {
    "count_of_prime_factors({})": lambda k: sum(e for _, e in factors(k)),
    "count_of_distinct_primes({})": lambda k: len(factors(k)),
    "largest_prime_exponent({})": lambda k: max((e for _, e in factors(k)), default=0),
    "smallest_prime_exponent({})": lambda k: min((e for _, e in factors(k)), default=0),
    "largest_prime_factor({})": lambda k: max((p for p, _ in factors(k)), default=1),
    "smallest_prime_factor({})": lambda k: min((p for p, _ in factors(k)), default=1),
    "count_of_divisors({})": lambda k: int(_factorable(k).divisor_sigma(0)),
    "moebius({})": lambda k: int(_factorable(k).moebius_mu()),
}


@lru_cache(maxsize=1024)
def _digits_of(number: int, base: int) -> Digits:
    require(number >= 0 and number.bit_length() <= SEARCH_BITS)
    digits = []
    while number:
        number, digit = divmod(number, base)
        digits.append(digit)
    return tuple(reversed(digits)) or (0,)


def _from_digits(digits: Digits, base: int) -> int:
    return reduce(lambda number, digit: number * base + digit, digits, 0)


def look_and_say(number: int) -> int:
    """1211 is one 1, one 2 and two 1s: 111221."""
    runs = groupby(_digits_of(number, 10))
    return int("".join(f"{len(list(run))}{digit}" for digit, run in runs))


def digit_functions(base: int) -> dict[str, Callable[[int], int]]:
    """Gives the functions of digits in a base, each under its text with {} for the argument."""
    functions: dict[str, Callable[[Digits], int]] = {
        "digit_sum": sum,
        "digit_count": len,
        "digit_product": prod,
        "sum_of_squared_digits": lambda digits: sum(digit**2 for digit in digits),
        "sum_of_cubed_digits": lambda digits: sum(digit**3 for digit in digits),
        "first_digit": lambda digits: digits[0],
        "last_digit": lambda digits: digits[-1],
        "largest_digit": max,
        "smallest_digit": min,
        "reversal": lambda digits: _from_digits(digits[::-1], base),
        "is_palindrome": lambda digits: int(digits == digits[::-1]),
        "trailing_zeros": lambda digits: len(list(takewhile(lambda d: not d, digits[::-1]))),
        "count_of_runs": lambda digits: len(list(groupby(digits))),
        "digits_read_as_decimal": partial(_from_digits, base=10),
    }
    for digit in range(base):
        functions[f"count_of_{digit}s"] = partial(_occurrences, digit)
    argument = "{}" if base == 10 else f"{{}} in base {base}"
    return {f"{name}({argument})": partial(_apply, f, base) for name, f in functions.items()}


def _occurrences(digit: int, digits: Digits) -> int:
    return digits.count(digit)


def _apply(function: Callable[[Digits], int], base: int, number: int) -> int:
    return function(_digits_of(number, base))
