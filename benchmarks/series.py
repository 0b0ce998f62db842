"""`auto` on real series: MASE on the last 12 points, and the intervals' coverage over many cuts.

OUTRANGE_DATA names a folder that holds series/.
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from outrange import Forecast, forecast_file, forecast_numbers

HORIZON = SEASON = 12
# The column, the first cut, and the values between cuts.
FILES = {
    "airline-passengers.csv": ("Passengers", 36, 5),
    "monthly-shampoo-sales.csv": ("Sales", 13, 1),
    "co2-mm-mlo.csv": ("Average", 36, 29),
}
LEVELS = (0.8, 0.95)


def forecast_at(path: Path, column: str, cut: int, level: float = 0.95) -> Forecast:
    """From the file's header and its first `cut` rows."""
    with TemporaryDirectory() as folder:
        shortened = Path(folder, path.name)
        shortened.write_text("\n".join(path.read_text().splitlines()[: cut + 1]))
        return forecast_file(shortened, HORIZON, column=column, level=level)[0]


def mase(forecast: np.ndarray, values: np.ndarray, cut: int) -> float:
    scale = np.abs(values[SEASON:cut] - values[: cut - SEASON]).mean()
    return np.abs(values[cut : cut + HORIZON] - forecast).mean() / scale


def coverage(path: Path, column: str, values: np.ndarray, cuts: range, level: float) -> list[bool]:
    inside = []
    for cut in cuts:
        result, truth = forecast_at(path, column, cut, level), values[cut : cut + HORIZON]
        inside += list((result.lower <= truth) & (truth <= result.upper))
    return inside


def seconds_a_sequence(length: int, method: str) -> float:
    walks = np.random.default_rng(0).normal(size=(40, length)).cumsum(axis=1).round(2)
    start = time.process_time()
    for walk in walks:
        forecast_numbers(walk, method=method)
    return (time.process_time() - start) / len(walks)


def main() -> None:
    scores, inside = [], {level: [] for level in LEVELS}
    for name, (column, first, stride) in FILES.items():
        path = Path(os.environ["OUTRANGE_DATA"], "series", name)
        values = np.array(
            forecast_file(path, 1, method="rule", column=column)[0].past.values, float
        )
        last = len(values) - HORIZON
        result = forecast_at(path, column, last)
        scores.append(mase(np.array(result.forecast), values, last))
        naive = mase(values[last - SEASON : last], values, last)
        models = ", ".join(f"{model} {weight:.0%}" for model, weight in result.models.items())
        print(f"{name}: MASE {scores[-1]:.3f}, seasonal naive {naive:.3f} ({models})")
        cuts = range(last, first - 1, -stride)
        for level in LEVELS:
            found = coverage(path, column, values, cuts, level)
            inside[level] += found
            print(f"  {level:.0%} intervals cover {np.mean(found):.1%} over {len(cuts)} cuts")
    print(f"mean MASE {np.mean(scores):.3f}")
    for level, found in inside.items():
        print(f"{level:.0%} intervals cover {np.mean(found):.1%} of {len(found)} points")
    for length in (25, 40):
        for method in ("statistical", "auto"):
            seconds = seconds_a_sequence(length, method)
            print(f"{method}, random walks of {length} values: {1000 * seconds:.0f} CPU ms each")


if __name__ == "__main__":
    main()
