"""Functions of an integer's digits."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from itertools import groupby, takewhile
from math import prod

from outrange.forecast.rules.limits import SEARCH_BITS, require

COMMON_BASES = (10, 2)
OTHER_BASES = range(3, 10)

Digits = Sequence[int]


@lru_cache(maxsize=1024)
def digits_of(number: int, base: int) -> Digits:
    require(number >= 0 and number.bit_length() <= SEARCH_BITS)
    digits = []
    while number:
        number, digit = divmod(number, base)
        digits.append(digit)
    return tuple(reversed(digits)) or (0,)


def read(digits: Digits, base: int) -> int:
    return reduce(lambda number, digit: number * base + digit, digits, 0)


def look_and_say(number: int) -> int:
    """1211 is one 1, one 2 and two 1s: 111221."""
    runs = groupby(digits_of(number, 10))
    return int("".join(f"{len(list(run))}{digit}" for digit, run in runs))


def digit_functions(base: int) -> dict[str, Callable[[int], int]]:
    """By how each is written, with {} for its argument."""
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
        "reversal": lambda digits: read(digits[::-1], base),
        "is_palindrome": lambda digits: int(digits == digits[::-1]),
        "trailing_zeros": lambda digits: len(list(takewhile(lambda d: not d, digits[::-1]))),
        "count_of_runs": lambda digits: len(list(groupby(digits))),
        "digits_read_as_decimal": partial(read, base=10),
    }
    for digit in range(base):
        functions[f"count_of_{digit}s"] = partial(_occurrences, digit)
    argument = "{}" if base == 10 else f"{{}} in base {base}"
    return {f"{name}({argument})": partial(_apply, f, base) for name, f in functions.items()}


def _occurrences(digit: int, digits: Digits) -> int:
    return digits.count(digit)


def _apply(function: Callable[[Digits], int], base: int, number: int) -> int:
    return function(digits_of(number, base))
