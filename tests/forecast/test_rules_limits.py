"""When no rule is claimed: chance, too little evidence, and sizes out of reach."""

import json
import random
from decimal import Decimal
from itertools import product

import pytest
import sympy

from outrange.forecast.rules import guess_rule


@pytest.mark.parametrize("top", [1, 9, 100, 10**4])
def test_random_integers_get_no_rule(top):
    rng = random.Random(top)
    for length in (8, 12, 20):
        assert guess_rule([rng.randint(0, top) for _ in range(length)], 5) is None


@pytest.mark.parametrize("terms", [[], [7], [7, 7], [1, 2, 3], [3, 5, 7], [0, 1] * 4])
def test_too_little_evidence(terms):
    assert guess_rule(terms, 3) is None


@pytest.mark.parametrize(("length", "place"), list(product([30, 1000], [-1, -4])))
def test_one_wrong_term_refutes_a_rule(length, place):
    terms = [n * n for n in range(length)]
    terms[place] += 1
    assert guess_rule(terms, 3) is None


@pytest.mark.parametrize("odd", ["NaN", "Infinity", "1e999999999", "1e-999999999", "1e500"])
def test_values_that_cannot_be_computed_with(odd):
    assert guess_rule([Decimal("0.5"), Decimal("1.5"), Decimal(odd), Decimal("3.5")], 3) is None


@pytest.mark.parametrize("digits", [300, 5000])
def test_huge_integers_stay_exact(digits):
    base = 10**digits + 7
    assert guess_rule([base + n * n for n in range(8)], 2).forecast == (base + 64, base + 81)
    assert guess_rule([base * 3**n for n in range(8)], 1).forecast == (base * 3**8,)
    rng = random.Random(0)
    assert guess_rule([rng.randrange(base) for _ in range(10)], 1) is None


def test_large_primes():
    primes = [sympy.nextprime(10**30)]
    while len(primes) < 8:
        primes.append(sympy.nextprime(primes[-1]))
    assert list(guess_rule(primes[:6], 2).forecast) == primes[6:]


def test_a_long_list():
    assert guess_rule(list(range(100_000)), 2).forecast == (100_000, 100_001)


def test_a_cycle_longer_than_the_searched_terms():
    assert guess_rule(list(range(200)) * 3, 2).forecast == (0, 1)


def test_a_long_horizon():
    assert guess_rule([1, 1, 2, 3, 5, 8], 10_000).forecast[-1] == sympy.fibonacci(10_006)
    assert guess_rule([2, 3, 5, 7, 11], 10_000).forecast[-1] == sympy.prime(10_005)


def test_terms_that_explode_are_not_claimed():
    terms = [2**2**n for n in range(7)]
    assert guess_rule(terms, 2).forecast == (2**128, 2**256)
    assert guess_rule(terms, 10_000) is None


@pytest.mark.parametrize(("name", "given", "share"), [("easy-35", 25, 0.3), ("easy-20", 15, 0.55)])
def test_oeis_samples(outside_data, name, given, share):
    lines = (outside_data / "oeis" / f"{name}.jsonl").read_text().splitlines()
    lines = lines[::3]  # benchmarks/oeis.py measures them all
    verdicts = []
    for terms in (json.loads(line)["terms"] for line in lines):
        if guess := guess_rule(terms[:given], len(terms) - given):
            verdicts.append(list(guess.forecast) == terms[given:])
    assert sum(verdicts) >= share * len(lines)
    assert verdicts.count(False) <= 0.15 * len(verdicts)
