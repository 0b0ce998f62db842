"""The smooth curves that rounded decimals are fitted with, fewest parameters first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Parameters = NDArray[Any]  # complex while slopes are taken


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


def geometric(p: Parameters, n: Floats) -> Parameters:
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


CURVES = (
    Curve("logarithm", "ln(n + {})", lambda p, n: np.log(n + p[0]), lambda v: [np.exp(v[0]) - 1]),
    _polynomial(1),
    Curve("geometric", "{}*({})^(n-1)", geometric, _geometric_start),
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
        lambda p, n: geometric(p, n) + p[2],
        _offset_geometric_start,
    ),
    Curve("sinusoid", "{}*sin({}*n + {})", _sinusoid, lambda values: _sinusoid_start(values)[:3]),
    Curve(
        "sinusoid", "{}*sin({}*n + {}) + {}", lambda p, n: _sinusoid(p, n) + p[3], _sinusoid_start
    ),
    _polynomial(3),
)
