"""The families of exact rules, simplest first."""

from outrange.forecast.rules.formulas import formulas, multiplicative, polynomials
from outrange.forecast.rules.generating_functions import CONVOLUTIONS, algebraic_series
from outrange.forecast.rules.maps import digit_maps, residue_maps
from outrange.forecast.rules.recurrences import (
    holonomic_recurrences,
    linear_recurrences,
    nonlinear_recurrences,
    small_recurrences,
)
from outrange.forecast.rules.repeats import eventually_periodic, interleaved, periodic, runs
from outrange.forecast.rules.rule import any_of
from outrange.forecast.rules.selections import prime_runs, selections
from outrange.forecast.rules.transforms import (
    DIFFERENCES,
    DIVISOR_SUMS,
    LATER_TERMS,
    MOEBIUS_INVERSE,
    PARTIAL_SUMS,
    RATIOS,
)

# These hold at any scale, and are quick on terms of any size.
SCALE_FREE = any_of(polynomials, periodic, linear_recurrences)

# What is sought inside a transform or an interleaving.
_INNER = any_of(SCALE_FREE, prime_runs, eventually_periodic, interleaved(polynomials, 6), formulas)
_ON_DIVISORS = any_of(multiplicative, DIVISOR_SUMS.of(_INNER), MOEBIUS_INVERSE.of(_INNER))

ALL = any_of(
    polynomials,
    periodic,
    prime_runs,
    interleaved(polynomials, 2),
    residue_maps,
    eventually_periodic,
    linear_recurrences,
    interleaved(polynomials, 6),
    holonomic_recurrences,
    formulas,
    _ON_DIVISORS,
    digit_maps,
    selections,
    nonlinear_recurrences,
    interleaved(any_of(SCALE_FREE, prime_runs, holonomic_recurrences, formulas), 3),
    runs(_INNER),
    *(step.of(any_of(_INNER, multiplicative)) for step in (DIFFERENCES, RATIOS, PARTIAL_SUMS)),
    LATER_TERMS.of(any_of(prime_runs, _ON_DIVISORS)),
    *(convolution.of(_INNER) for convolution in CONVOLUTIONS),
    algebraic_series,
    small_recurrences,
)

# For terms too large for the others.
CHEAP = any_of(SCALE_FREE, residue_maps, eventually_periodic, nonlinear_recurrences)

# For cycles too long to show in the leading terms.
CYCLES = any_of(periodic, eventually_periodic)
