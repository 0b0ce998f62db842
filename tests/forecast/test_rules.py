"""Each family of exact rules, against plain definitions and sympy."""

import re
from fractions import Fraction
from itertools import accumulate
from math import comb, factorial, isqrt, prod

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from outrange.forecast.rules import guess_rule


def by_index(function, count, start=1):
    return [int(function(n)) for n in range(start, start + count)]


def recurring(step, initial, count):
    terms = list(initial)
    while len(terms) < count:
        terms.append(step(terms))
    return terms


def collatz(start, count):
    return recurring(lambda a: 3 * a[-1] + 1 if a[-1] % 2 else a[-1] // 2, [start], count)


def continued(terms, count):
    """The guess from the first `count` terms, which must give all the others."""
    guess = guess_rule(terms[:count], len(terms) - count)
    assert guess is not None
    assert list(guess.forecast) == terms[count:]
    assert all(type(term) is int for term in guess.forecast)
    assert 0 < guess.spare <= count
    return guess


LONG_WEIGHTS = [3, 1, -2, 0, 4, -1, 2, 1, 1]
FAMILIES = {
    "constant": [-7] * 35,
    "polynomial": by_index(lambda n: comb(n + 3, 5) - 9, 35),
    "periodic": [4, 0, 9, 9, -2] * 7,
    "eventually periodic": [17, 5, 80, 3, 41, 6, 29] + [2, 50, 11, 7] * 7,
    "primes": list(sympy.primerange(10**6, 10**6 + 600)),
    "linear recurrence": by_index(lambda n: 3**n - 2**n + n, 35),
    "map on residues": collatz(27, 35),
    "interleaved (polynomial)": by_index(lambda n: n * n if n % 2 else 7 - n, 35),
    "interleaved (primes, linear recurrence)": by_index(
        lambda n: 2**n if n % 2 else sympy.prime(n // 2), 35, start=2
    ),
    "recurrence with polynomial coefficients": by_index(sympy.subfactorial, 35),
    "formula": by_index(lambda n: n**n + n, 35),
    "multiplicative function": by_index(lambda n: prod(sympy.primefactors(n)), 35),
    "additive function": by_index(lambda n: sum(p * e for p, e in sympy.factorint(n).items()), 35),
    "divisor sums (polynomial)": by_index(lambda n: sympy.divisor_sigma(n, 3), 35),
    "map on digits": recurring(lambda a: a[-1] + sum(map(int, str(a[-1]))), [7], 35),
    "integers with a property": [k for k in range(1, 110) if sympy.primeomega(k) == 2],
    "nonlinear recurrence": recurring(
        lambda a: (a[-1] * a[-4] + a[-2] * a[-3]) // a[-5], [1] * 5, 35
    ),
    "runs": [k for k in range(1, 9) for _ in range(k)],
    "differences (primes)": list(accumulate(sympy.primerange(150))),
    "ratios (primes)": by_index(sympy.primorial, 35),
    "partial sums (formula)": by_index(lambda n: n**n - (n - 1) ** (n - 1) * (n > 1), 35),
    "Euler transform (constant)": by_index(sympy.partition, 35, start=0),
    "exponential transform (constant)": by_index(sympy.bell, 35, start=0),
    "binomial convolution (constant)": by_index(
        lambda n: sum(
            (-1) ** (k - j) * comb(k, j) * j**n for k in range(n + 1) for j in range(k + 1)
        ),
        35,
        start=0,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_named_and_continued(family):
    assert continued(FAMILIES[family], 25).family == family


def test_an_algebraic_series_is_continued():
    def next_coefficient(a):  # of A = 1 + x*A + x^2*A^2 + x*A^3
        n = len(a)
        squares = [sum(a[i] * a[k - i] for i in range(k + 1)) for k in range(n)]
        cube = sum(squares[k] * a[n - 1 - k] for k in range(n))
        return a[-1] + (squares[n - 2] if n > 1 else 0) + cube

    guess = continued(recurring(next_coefficient, [1], 30), 15)
    assert "solves x*A^3 + x^2*A^2 + x*A - A + 1 = 0" in guess.text


def test_small_weights_are_found_from_fewer_equations_than_unknowns():
    def step(a):
        return sum(weight * a[-lag] for lag, weight in enumerate(LONG_WEIGHTS, 1))

    terms = recurring(step, [1, 5, 14, 61, 190, 702, 2311, 7000, 25013], 25)
    assert continued(terms, 16).spare == 1


def test_a_rule_with_one_spare_term_yields_to_a_better_tested_one():
    # The first 15 of these also obey a linear recurrence of order 7.
    continued(by_index(lambda n: 5 * comb(2 * n, n - 2) // (n + 3), 25, start=2), 15)


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        ([5, 5, 5, 5], "a(n) = 5"),
        ([1, 2, 3, 4, 5], "a(n) = n"),
        ([1, 4, 9, 16, 25, 36], "a(n) = n^2"),
        ([1, 8, 27, 64, 125, 216], "a(n) = n^3"),
        ([1, 3, 6, 10, 15, 21], "a(n) = (n^2 + n)/2"),
        ([1, 2, 4, 8, 16], "a(n) = 2*a(n-1), with a(1) = 1"),
        ([1, 1, 2, 3, 5, 8, 13], "a(n) = a(n-1) + a(n-2), with a(1) = 1 and a(2) = 1"),
        ([1, 2, 6, 24, 120, 720], "a(n) = n!"),
        ([1, 2, 3, 1, 2, 3, 1, 2, 3, 1], "a(n) = a(n-3), with a(1..3) = 1, 2, 3"),
        ([2, 3, 5, 7, 11, 13, 17, 19, 23], "a(n) = the next prime after a(n-1), with a(1) = 2"),
        ([1, 11, 21, 1211, 111221, 312211], "a(n) = look_and_say(a(n-1)), with a(1) = 1"),
        (
            [6, 3, 10, 5, 16, 8, 4, 2, 1, 4],
            "a(n) = a(n-1)/2 if a(n-1) mod 2 = 0, or 3*a(n-1) + 1 if a(n-1) mod 2 = 1, "
            "with a(1) = 6",
        ),
    ],
)
def test_short_everyday_lists(terms, text):
    assert continued(terms, len(terms) - 1).text == f"{text}; the first term is a(1)"


@pytest.mark.parametrize(
    "terms",
    [
        FAMILIES["polynomial"],
        FAMILIES["linear recurrence"],
        FAMILIES["recurrence with polynomial coefficients"],
        FAMILIES["nonlinear recurrence"],
        FAMILIES["formula"],
        by_index(lambda n: sum(comb(n, k) ** 3 for k in range(n + 1)), 25),
        by_index(lambda n: 5 - 3 * n ** (n + 2), 25, start=0),
        by_index(lambda n: factorial(n) + 2**n, 25),
    ],
)
def test_the_printed_formula_gives_the_terms(terms):
    text = guess_rule(terms[:25], 1).text
    formula, shift = re.match(r"a\(n\) = (.*?)(?: at m = (.*?))?(?:, with |;)", text).groups()
    expression = sympy.sympify(formula).subs("m", sympy.sympify(shift or "n"))
    for n in range(15, 25):
        value = expression.subs("n", n).replace(sympy.Function("a"), lambda k: terms[k - 1])
        assert value == terms[n - 1]


@given(st.integers(-5, 5), st.integers(-20, 20), st.integers(-100, 100))
def test_any_quadratic(a, b, c):
    continued(by_index(lambda n: a * n * n + b * n + c, 40), 30)


@given(st.integers(-50, 50), st.integers(-50, 50))
def test_any_fibonacci_start(first, second):
    continued(recurring(lambda a: a[-1] + a[-2], [first, second], 100), 30)


@given(st.integers(50, 5000) | st.sampled_from([64, 85, 1365, 2047, 3072, 4095, 4096]))
def test_any_collatz_start(start):
    continued(collatz(start, 60), 30)


@given(st.integers(2, 20_000))
def test_any_run_of_primes(start):
    continued(list(sympy.primerange(start, start + 600))[:40], 30)


def test_a_halving_sequence_goes_on_in_fractions():
    assert guess_rule([24, 12, 6, 3], 2).forecast == (Fraction(3, 2), Fraction(3, 4))


def test_a_formula_of_small_values():
    continued(by_index(lambda n: isqrt(sympy.prime(n)), 35), 25)
