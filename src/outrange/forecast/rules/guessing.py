"""Searches for a list's rule: in the exact families first, then in curves through decimals."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from math import gcd, lcm

from outrange.forecast.rules import families, notation
from outrange.forecast.rules.curves import fit_curve
from outrange.forecast.rules.limits import (
    SEARCH_BITS,
    SEARCH_TERMS,
    TERM_BITS,
    OutOfReachError,
    largest_bits,
)
from outrange.forecast.rules.rule import Family, Guess, Rule, Terms, convincing

MAX_DECIMALS = 100_000  # terms, if they are not integers
MAX_EXPONENT = 400  # of ten, beyond any double's
SHORT_RULE = 4  # fitted terms
LONG_LIST = 20_000
MAX_CANDIDATES = 6  # that hold on the leading terms, and are then checked on all


def guess_rule(terms: Sequence[int | Decimal | Fraction], horizon: int) -> Guess | None:
    """Finds the simplest rule that the terms give enough evidence for, and continues them by it.

    It gives None if there is no such rule, or if its terms are undefined or too large to compute.

    Args:
        terms: The sequence from its first term on. A Decimal's digits tell how it was rounded.
        horizon: How many later terms to give.

    >>> guess_rule([2, 3, 5, 7, 11, 13, 17, 19], 3).forecast
    (23, 29, 31)
    """
    try:
        return search_rule(terms, horizon)
    except OutOfReachError:
        return None


def search_rule(terms: Sequence[int | Decimal | Fraction], horizon: int) -> Guess | None:
    """As `guess_rule`, but a rule that cannot be continued so far raises OutOfReachError."""
    if len(terms) < 3 or not all(map(_is_tractable, terms)):
        return None
    written = [term for term in terms if not isinstance(term, Fraction)]
    if len(written) == len(terms):
        guess = _guess(written, horizon)
    else:
        guess = _guess_fractions([Fraction(term) for term in terms], horizon)
    return guess and replace(guess, text=f"{guess.text}; the first term is a(1)")


def _is_tractable(term: int | Decimal | Fraction) -> bool:
    if not isinstance(term, Decimal):
        return max(term.numerator.bit_length(), term.denominator.bit_length()) <= TERM_BITS
    return term.is_finite() and -MAX_EXPONENT <= term.adjusted() <= 25 * MAX_EXPONENT


def _guess(terms: Sequence[int | Decimal], horizon: int) -> Guess | None:
    if all(isinstance(term, int) or term == term.to_integral_value() for term in terms):
        integers = [int(term) for term in terms]
        large = largest_bits(integers[:SEARCH_TERMS]) > SEARCH_BITS
        if rule := _find(integers, families.CHEAP if large else families.ALL):
            forecast = rule.first(len(terms) + horizon)[len(terms) :]
            return Guess(rule.family, rule.text, tuple(forecast), len(terms) - rule.fitted)
    if len(terms) > MAX_DECIMALS or all(isinstance(term, int) for term in terms):
        return None
    if any(isinstance(term, int) and term.bit_length() > SEARCH_BITS for term in terms):
        return None
    decimals = [Decimal(term) for term in terms]
    if not any(term.as_tuple().exponent for term in decimals):
        return None
    return _guess_decimals(decimals, horizon)


def _guess_decimals(terms: Sequence[Decimal], horizon: int) -> Guess | None:
    """Takes the decimals as exact multiples of one unit, or else as a rounded curve."""
    exponent = min(int(term.as_tuple().exponent) for term in terms)
    if not -MAX_EXPONENT <= exponent < 0 or not any(terms):
        return fit_curve(terms, horizon)
    scale = 10**-exponent
    scaled = [above * scale // below for above, below in map(Decimal.as_integer_ratio, terms)]
    common = gcd(*scaled)
    rule = _find([term // common for term in scaled], families.SCALE_FREE)
    # The rounding of a smooth curve has patterns of its own, which a long recurrence can fit.
    if rule is None or 3 * rule.fitted > 2 * len(terms):
        return fit_curve(terms, horizon)
    if rule.fitted > SHORT_RULE and (curve := fit_curve(terms, horizon)):
        return curve
    unit = Decimal((0, Decimal(common).as_tuple().digits, exponent))
    return _in_units(rule, unit, len(terms), horizon)


def _guess_fractions(terms: Sequence[Fraction], horizon: int) -> Guess | None:
    """Takes fractions as multiples of one unit, or else their two parts as two sequences."""
    scale = 1
    for term in terms:
        if (scale := lcm(scale, term.denominator)).bit_length() > SEARCH_BITS:
            break
    else:
        scaled = [int(term * scale) for term in terms]
        common = gcd(*scaled) or 1
        rule = _find([term // common for term in scaled], families.SCALE_FREE)
        # Scaling makes the terms large, so that a chance fit would seem to be good evidence.
        if rule and 3 * rule.fitted <= 2 * len(terms):
            return _in_units(rule, Fraction(common, scale), len(terms), horizon)
    below = _guess([term.denominator for term in terms], horizon)
    above = below and _guess([term.numerator for term in terms], horizon)
    if not (above and below):
        return None
    if not all(below.forecast):
        raise OutOfReachError
    pairs = zip(above.forecast, below.forecast, strict=True)
    return Guess(
        "quotient",
        notation.quotient(above.text, below.text),
        _whole_where_possible(Fraction(top) / Fraction(bottom) for top, bottom in pairs),
        min(above.spare, below.spare),
    )


def _in_units(rule: Rule, unit: Decimal | Fraction, given: int, horizon: int) -> Guess:
    forecast = (Fraction(unit) * term for term in rule.first(given + horizon)[given:])
    text = notation.scaled(rule.text, unit)
    return Guess(rule.family, text, _whole_where_possible(forecast), given - rule.fitted)


def _whole_where_possible(terms: Iterable[Fraction]) -> tuple[int | Fraction, ...]:
    return tuple(term.numerator if term.denominator == 1 else term for term in terms)


def _find(terms: Terms, family: Family) -> Rule | None:
    """The first convincing rule; one with a single spare term only if there is no other."""
    rules: Iterable[Rule] = islice(convincing(terms[:SEARCH_TERMS], family), MAX_CANDIDATES)
    if len(terms) > SEARCH_TERMS:
        rules = chain(rules, convincing(terms[:LONG_LIST], families.CYCLES))
    weakest = None
    for rule in rules:
        if not rule.gives(terms[:LONG_LIST]):
            continue
        if len(terms) > LONG_LIST:  # only one rule is run to the end of a long list
            return rule if rule.gives(terms) else None
        if len(terms) - rule.fitted > 1:
            return rule
        weakest = weakest or rule
    return weakest
