"""Rules for decimals: exact where they can be, and otherwise to the digits written."""

import math
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from outrange.forecast.rules import guess_rule

STYLES = {"float": repr, "fixed": "{:.6f}".format, "significant": "{:.10g}".format}


def typed(text):
    return [Decimal(part) for part in text.split()]


def logarithm(rng):
    shift = rng.choice([rng.randint(1, 100), rng.uniform(1, 100)])
    return [math.log(n + shift) for n in range(35)]


def geometric(rng):
    start, ratio = rng.uniform(-50, 50), rng.choice([-1, 1]) * rng.uniform(0.5, 2)
    return [start * ratio**n for n in range(35)]


def polynomial(rng):
    a, b, c = rng.choice([0, rng.uniform(-5, 5)]), rng.uniform(-20, 20), rng.uniform(-100, 100)
    return [a * n * n + b * n + c for n in range(35)]


def sinusoid(rng, noise=0.0):
    height, cycles, phase = rng.uniform(0.5, 5), rng.uniform(0.5, 3), rng.uniform(0, math.tau)
    waves = (math.sin(math.tau * cycles * n / 40 + phase) for n in range(35))
    return [height * (wave + rng.uniform(-noise, noise)) for wave in waves]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("curve", [logarithm, geometric, polynomial, sinusoid])
def test_a_curve_is_continued_to_a_millionth(curve, style):
    rng = random.Random(0)
    for _ in range(3):
        values = curve(rng)
        guess = guess_rule([Decimal(STYLES[style](value)) for value in values[:30]], 5)
        assert guess.family == curve.__name__
        assert guess.forecast == pytest.approx(values[30:], rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("noise", [0.05, 1e-4])
@pytest.mark.parametrize("style", STYLES)
def test_noise_above_the_rounding_gets_no_rule(style, noise):
    values = sinusoid(random.Random(1), noise)
    assert guess_rule([Decimal(STYLES[style](value)) for value in values], 5) is None


def test_steps_that_are_lost_in_the_rounding_get_no_rule():
    assert guess_rule(typed("10.1 10.3 10.6 10.8 11.0 11.3 11.6 11.8"), 1) is None


@pytest.mark.parametrize(
    ("terms", "text", "following"),
    [
        ("0.1 0.1 0.1 0.1", "a(n) = 0.1", Fraction(1, 10)),
        ("-0.25 -0.25 -0.25", "a(n) = -0.25", Fraction(-1, 4)),
        ("0.5 1 1.5 2 2.5", "a(n) = 0.5*n", 3),
        ("1.0 2.0 3.0 4.0", "a(n) = n", 5),
        (
            "1.5 2.25 3.375 5.0625",
            "a(n) = 0.1875*b(n), where b(n) = 3*b(n-1)/2, with b(1) = 8",
            Fraction(243, 32),
        ),
        (
            "100 105 110.25 115.76 121.55 127.63 134.01",
            "a(n) = 100*(1.05)^(n-1), to the digits given",
            pytest.approx(100 * 1.05**7),
        ),
        (
            "0 0.693 1.099 1.386 1.609 1.792",
            "a(n) = ln(n), to the digits given",
            pytest.approx(math.log(7)),
        ),
    ],
)
def test_typed_decimals(terms, text, following):
    guess = guess_rule(typed(terms), 1)
    assert (guess.text, guess.forecast) == (f"{text}; the first term is a(1)", (following,))


def test_a_curve_that_overflows_is_not_claimed():
    terms = [Decimal(repr(math.pi * 1.7**n)) for n in range(30)]
    assert guess_rule(terms, 100) is not None
    assert guess_rule(terms, 10_000) is None


def test_a_long_curve_is_checked_to_its_end():
    terms = [Decimal(f"{math.log(n + 2.5):.6f}") for n in range(2000)]
    assert guess_rule(terms, 1).forecast == pytest.approx([math.log(2002.5)], abs=1e-6)
    assert guess_rule([*terms, terms[-1]], 1) is None
