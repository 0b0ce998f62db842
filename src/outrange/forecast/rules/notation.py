"""Formulas as a person would type them."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction

from outrange.forecast.numerals import format_number

_HOMOGENEOUS = re.compile(r"\(?(?:[-+ ]*(?:\d+\*)?a\(n-\d+\))+\)?(?:/\d+)?")


def number(value: int | Fraction) -> str:
    text = format_number(value.numerator)
    return text if value.denominator == 1 else f"{text}/{format_number(value.denominator)}"


def listing(values: Iterable[int]) -> str:
    return ", ".join(map(number, values))


def power(base: str, exponent: int) -> str:
    return "" if exponent == 0 else base if exponent == 1 else f"{base}^{exponent}"


def product(*factors: str) -> str:
    return "*".join(filter(None, factors))


def weighted_sum(parts: Iterable[tuple[int | Fraction, str]]) -> str:
    """(2, "n"), (-1, "") reads "2*n - 1"."""
    text = ""
    for weight, name in parts:
        if weight:
            size = "" if abs(weight) == 1 and name else number(max(weight, -weight))
            minus, plus = (" - ", " + ") if text else ("-", "")
            text += (minus if weight < 0 else plus) + product(size, name)
    return text or "0"


def polynomial(coefficients: Sequence[int], variable: str) -> str:
    """From the coefficients of 1, x, x^2, ..."""
    return weighted_sum(reversed([(c, power(variable, k)) for k, c in enumerate(coefficients)]))


def grouped(text: str) -> str:
    """In parentheses, unless it can stand as a factor."""
    return f"({text})" if re.search(r"[ -]", _outermost(text)) else text


def atom(text: str) -> str:
    """In parentheses, unless it can stand as a base or an exponent."""
    return text if re.fullmatch(r"\w*", _outermost(text)) else f"({text})"


def _outermost(text: str) -> str:
    while (stripped := re.sub(r"\([^()]*\)", "", text)) != text:
        text = stripped
    return text


def over(text: str, divisor: int) -> str:
    return text if divisor == 1 else f"{grouped(text)}/{number(divisor)}"


def initial(terms: Sequence[int]) -> str:
    """The end of a rule's text that lists the terms it starts from."""
    if len(terms) > 2:
        return f", with a(1..{len(terms)}) = {listing(terms)}"
    named = " and ".join(f"a({n}) = {number(term)}" for n, term in enumerate(terms, 1))
    return f", with {named}" if terms else ""


def renamed(text: str, steps: int = 1) -> str:
    """The same rule about b, and its own inner b about c, to make room for another a."""
    return re.sub(r"\b[a-h](?=\()", lambda name: chr(ord(name[0]) + steps), text)


def quotient(above: str, below: str) -> str:
    """The rule for fractions whose numerators and denominators each have one."""
    top, bottom = (text.removeprefix("a(n) = ") for text in (above, below))
    if re.search(r"a\(|,|[a-z] [a-z]", f"{top}; {bottom}"):  # they are more than formulas
        return f"a(n) = b(n)/u(n), where {renamed(above)}; and {renamed(below, 20)}"
    return f"a(n) = {grouped(top)}/{atom(bottom)}"


def scaled(text: str, unit: Decimal | Fraction) -> str:
    """The rule for terms that are `unit` times as large."""
    formula = text.removeprefix("a(n) = ")
    step, joint, start = formula.partition(", with ")
    if isinstance(unit, Fraction) and _HOMOGENEOUS.fullmatch(step):  # only its start is scaled
        start = re.sub(r"(?<=[=,] )-?\d+", lambda n: number(int(Decimal(n[0])) * unit), start)
        return f"a(n) = {step}{joint}{start}"
    if "a(" in formula:
        return f"a(n) = {unit}*b(n), where {renamed(text)}"
    if formula in ("1", "-1"):
        return f"a(n) = {formula[:-1]}{unit}"
    return f"a(n) = {unit}*{grouped(formula)}"
