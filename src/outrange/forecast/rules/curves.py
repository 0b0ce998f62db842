"""Fits a smooth curve to decimals, as closely as they were written and no more loosely."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrange.forecast.rules.rule import Guess

Floats = NDArray[np.float64]
Parameters = NDArray[Any]  # complex while slopes are taken

FLOAT_ERROR = 1e-15  # relative, for each term: what a few operations on doubles can add
SLACK = 1.6  # least squares can miss a term by more than its rounding, where the true curve cannot
NEEDED_BITS = 16.0
START_TERMS = 200
NEWTON_STEPS = 8


@dataclass(frozen=True)
class Curve:
    family: str
    template: str  # with a place for each parameter
    at: Callable[[Parameters, Floats], Parameters]  # its values at these n
    start: Callable[[Floats], list[float]]  # rough parameters, from the values at n = 1, 2, ...

    @property
    def size(self) -> int:
        return self.template.count("{")


def _places(values: Floats) -> Floats:
    return np.arange(1.0, len(values) + 1)


def _regress(target: Floats, *columns: Floats) -> list[float]:
    matrix = np.column_stack(columns)
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return [np.nan] * len(columns)
    return [float(x) for x in np.linalg.lstsq(matrix, target)[0]]


def _polynomial_start(degree: int, values: Floats) -> list[float]:
    return _regress(values, *(_places(values) ** k for k in range(degree, -1, -1)))


def _polynomial(degree: int) -> Curve:
    template = " + ".join(["{}*n^3", "{}*n^2", "{}*n", "{}"][3 - degree :])
    return Curve("polynomial", template, np.polyval, partial(_polynomial_start, degree))


def _geometric(p: Parameters, n: Floats) -> Parameters:
    sign = np.sign(p[1].real)  # kept out of the power, whose slope would cross a branch cut
    return np.asarray(p[0] * sign ** (n - 1) * (sign * p[1]) ** (n - 1))


def _geometric_start(values: Floats) -> list[float]:
    (ratio,) = _regress(values[1:], values[:-1])
    return [*_regress(values, ratio ** (_places(values) - 1)), ratio]


def _offset_geometric_start(values: Floats) -> list[float]:
    _, ratio = _geometric_start(np.diff(values))
    scale, offset = _regress(values, ratio ** (_places(values) - 1), np.ones_like(values))
    return [scale, ratio, offset]


def _logarithm_start(values: Floats) -> list[float]:
    """The steps of s*ln(n + c) are close to s/(n + 1/2 + c)."""
    steps, n = np.diff(values), _places(values)
    _, shift = _regress(steps * (n[:-1] + 0.5), np.ones_like(steps), -steps)
    shift = max(shift, -0.99)
    scale, offset = _regress(values, np.log(n + shift), np.ones_like(n))
    return [scale, shift, offset]


def _sinusoid(p: Parameters, n: Floats) -> Parameters:
    return np.asarray(p[0] * np.sin(p[1] * n + p[2]))


def _sinusoid_start(values: Floats) -> list[float]:
    """A sinusoid obeys a(n-1) + a(n+1) = 2*cos(frequency)*a(n) + a constant."""
    ones = np.ones_like(values)
    twice_cosine, _ = _regress(values[:-2] + values[2:], values[1:-1], ones[2:])
    frequency = np.arccos(twice_cosine / 2)
    angles = frequency * _places(values)
    sine, cosine, offset = _regress(values, np.sin(angles), np.cos(angles), ones)
    return [np.hypot(sine, cosine), frequency, np.arctan2(cosine, sine), offset]


# Those with the fewest parameters come first.
CURVES = (
    Curve("logarithm", "ln(n + {})", lambda p, n: np.log(n + p[0]), lambda v: [np.exp(v[0]) - 1]),
    _polynomial(1),
    Curve("geometric", "{}*({})^(n-1)", _geometric, _geometric_start),
    _polynomial(2),
    Curve(
        "logarithm",
        "{}*ln(n + {}) + {}",
        lambda p, n: p[0] * np.log(n + p[1]) + p[2],
        _logarithm_start,
    ),
    Curve(
        "geometric",
        "{}*({})^(n-1) + {}",
        lambda p, n: _geometric(p, n) + p[2],
        _offset_geometric_start,
    ),
    Curve("sinusoid", "{}*sin({}*n + {})", _sinusoid, lambda values: _sinusoid_start(values)[:3]),
    Curve(
        "sinusoid", "{}*sin({}*n + {}) + {}", lambda p, n: _sinusoid(p, n) + p[3], _sinusoid_start
    ),
    _polynomial(3),
)


def fit_curve(terms: Sequence[Decimal], horizon: int) -> Guess | None:
    """Continues the terms by the first curve that passes through them and predicts the last."""
    values = np.array([float(term) for term in terms])
    if not np.isfinite(values).all():
        return None
    rounding = _rounding(terms)
    # A curve that does not suit the values overflows or leaves its domain, and is then dropped.
    with np.errstate(all="ignore"):
        for curve in CURVES:
            if guess := _guess(curve, values, rounding, horizon):
                return guess
    return None


def _rounding(terms: Sequence[Decimal]) -> Floats:
    """Half a unit in each term's last place.

    Trailing zeros are often left out, so each term is taken to have the list's most decimals or
    its most significant digits, whichever is coarser.
    """
    exponents = [int(term.as_tuple().exponent) for term in terms]
    leads = [term.adjusted() for term in terms]
    digits = max(lead - exponent for lead, exponent in zip(leads, exponents, strict=True))
    last_places = np.where([bool(term) for term in terms], np.array(leads) - digits, -400)
    return np.asarray(0.5 * 10.0 ** np.maximum(last_places, min(exponents)).clip(-300, 300))


def _guess(curve: Curve, values: Floats, rounding: Floats, horizon: int) -> Guess | None:
    count = len(values)
    spare = max(2, count // 4)
    known = count - spare
    if known < curve.size + (curve.size > 2):
        return None
    # Sums cancel, so their errors follow the largest value; a product's follow its own.
    sizes = np.abs(values) if curve.at is _geometric else np.abs(values).max()
    tolerance = rounding + FLOAT_ERROR * count * sizes
    if _evidence(curve, values, tolerance) < NEEDED_BITS:
        return None
    n = np.arange(1.0, count + 1)
    parameters = np.array(curve.start(values[: min(known, START_TERMS)]))
    for end in sorted({min(known, START_TERMS), known}):
        parameters = _refine(curve, parameters, values[:end], tolerance[:end])
        if not _passes_through(curve, parameters, values[:end], SLACK * tolerance[:end]):
            return None
    # The rounding of the known terms carries into what they predict.
    slopes = _slopes(curve, parameters, n)
    if not np.isfinite(slopes).all():
        return None
    influence = abs(_inverse(slopes[:known], tolerance[:known])).sum(axis=1)
    if not _passes_through(curve, parameters, values, SLACK * tolerance + abs(slopes) @ influence):
        return None
    parameters = _refine(curve, parameters, values, tolerance)
    if not _passes_through(curve, parameters, values, SLACK * tolerance):
        return None
    parameters = _shortest(curve, parameters, values, tolerance)
    forecast = curve.at(parameters, np.arange(count + 1.0, count + horizon + 1))
    if not np.isfinite(forecast).all():
        return None
    formula = curve.template.format(*(f"{p:z.15g}" for p in parameters))
    formula = re.sub(r" \+ 0(?![.\d])(\*n(\^\d)?)?", "", formula).replace("+ -", "- ")
    return Guess(
        curve.family, f"a(n) = {formula}, to the digits given", (*forecast.tolist(),), spare
    )


def _evidence(curve: Curve, values: Floats, tolerance: Floats) -> float:
    """Bits in the steps between terms, less the steps that the parameters could absorb."""
    steps = np.abs(np.diff(values))
    bits = np.log2(np.maximum(steps / (4 * SLACK * tolerance[1:]), 1))
    return float(np.sort(bits)[: len(values) - curve.size].sum())


def _passes_through(curve: Curve, parameters: Floats, values: Floats, within: Floats) -> bool:
    misses = curve.at(parameters, np.arange(1.0, len(values) + 1)) - values
    return bool((np.abs(misses) <= within).all())


def _slopes(curve: Curve, parameters: Floats, n: Floats) -> Floats:
    """Terms × parameters, by a complex step, which loses no digits."""
    steps = 1e-20 * np.where(parameters == 0, 1, np.abs(parameters))
    moved = parameters + 1j * np.diag(steps)
    return np.asarray(np.column_stack([curve.at(row, n).imag for row in moved]) / steps)


def _inverse(slopes: Floats, tolerance: Floats) -> Floats:
    """Parameters × terms: how each parameter moves when a term moves by its tolerance."""
    weighted = slopes / tolerance[:, None]
    scales = np.abs(weighted).max(axis=0)
    if not (np.isfinite(scales).all() and scales.all()):
        return np.full(slopes.T.shape, np.nan)
    return np.asarray(np.linalg.pinv(weighted / scales) / scales[:, None])


def _refine(curve: Curve, parameters: Floats, values: Floats, tolerance: Floats) -> Floats:
    """Gauss-Newton steps on the misses, each in units of its tolerance."""
    n = np.arange(1.0, len(values) + 1)
    for _ in range(NEWTON_STEPS):
        misses = (values - curve.at(parameters, n)) / tolerance
        parameters = parameters + _inverse(_slopes(curve, parameters, n), tolerance) @ misses
    return parameters


def _shortest(curve: Curve, parameters: Floats, values: Floats, tolerance: Floats) -> Floats:
    """Round parameters, where they give every term to its last digit."""
    for decimals in range(7):
        rounded = np.round(parameters, decimals)
        if _passes_through(curve, rounded, values, tolerance):
            return rounded
    return parameters
