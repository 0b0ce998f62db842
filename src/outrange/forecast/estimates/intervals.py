"""How far the truth may lie from a forecast, judged by the back-test's errors."""

import numpy as np
from scipy.special import stdtrit

from outrange.forecast.estimates.backtest import Combination
from outrange.forecast.estimates.scales import Floats

# Cuts overlap, and the members were chosen on them, so each counts for less than one trial.
_WORTH_OF_A_CUT = 0.7


def half_widths(combination: Combination, level: float) -> Floats:
    ahead = np.arange(1.0, len(combination.forecast) + 1)
    squares = combination.squared_errors
    trials = np.isfinite(squares).sum(axis=0)
    squares, trials = squares[:, trials > 0], trials[trials > 0]
    variances = np.nanmean(squares, axis=0)
    tested = np.arange(1.0, len(variances) + 1)

    # A power of the step smooths the few trials, and reaches the steps that had none.
    power = 1.0
    if len(variances) > 1 and variances.min() > 0:
        slope = np.polyfit(np.log(tested), np.log(variances), 1, w=np.sqrt(trials))[0]
        power = float(np.clip(slope, 0, 3))
    variance = np.average(variances / tested**power, weights=trials) * ahead**power

    freedom = np.maximum(_WORTH_OF_A_CUT * trials[0] / np.sqrt(ahead), min(trials[0], 2))
    quantile = stdtrit(freedom, (1 + level) / 2)
    return np.asarray(quantile * np.sqrt(variance + combination.disagreement))
