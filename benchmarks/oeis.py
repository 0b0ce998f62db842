"""Rule guessing on OEIS sequences and on random integers: OUTRANGE_DATA=... python oeis.py"""

import itertools
import json
import os
import random
import sys
import time
from pathlib import Path

from sympy import sequence

from outrange.forecast.rules import guess_rule

GIVEN = {"easy-35": 25, "easy-20": 15}
RANGES = [(0, 1), (0, 2), (0, 9), (1, 100), (-1000, 1000), (0, 10**9)]
LENGTHS = [8, 12, 20, 30]
DRAWS = 100


def by_guess_rule(terms: list[int], count: int) -> list | None:
    guess = guess_rule(terms, count)
    return guess and list(guess.forecast)


def by_sympy(terms: list[int], count: int) -> list | None:
    if not (weights := sequence(tuple(terms)).find_linear_recurrence(len(terms))):
        return None
    longer = list(terms)
    for _ in range(count):
        longer.append(sum(weight * longer[-back] for back, weight in enumerate(weights, 1)))
    return longer[len(terms) :]


def outcome(terms: list[int], given: int, method=by_guess_rule) -> tuple[bool | None, float]:
    """Whether the forecast is right (None without a claim), and the CPU time."""
    start = time.process_time()
    forecast = method(terms[:given], len(terms) - given)
    return forecast and forecast == terms[given:], time.process_time() - start


def summary(outcomes: list[tuple[bool | None, float]]) -> str:
    verdicts, seconds = zip(*outcomes, strict=True)
    right, wrong = verdicts.count(True), verdicts.count(False)
    return (
        f"{right} of {len(verdicts)} right ({right / len(verdicts):.0%}), "
        f"{wrong} of {right + wrong} claims false, "
        f"{sum(seconds) / len(seconds):.3f} CPU s a sequence, {max(seconds):.2f} s at most"
    )


def measure_oeis(folder: Path) -> None:
    for name, given in GIVEN.items():
        lines = (folder / f"{name}.jsonl").read_text().splitlines()
        sequences = [json.loads(line)["terms"] for line in lines]
        outcomes = [outcome(terms, given) for terms in sequences]
        print(f"{name}: {summary(outcomes)}")
        print(f"  rows 0, 2, 4, ...: {summary(outcomes[0::2])}")
        print(f"  rows 1, 3, 5, ...: {summary(outcomes[1::2])}")
        rival = [outcome(terms, given, by_sympy) for terms in sequences]
        print(f"  sympy: {summary(rival)}", flush=True)


def measure_random() -> None:
    rng = random.Random(0)
    for low, high in RANGES:
        claims = [
            sum(
                guess_rule([rng.randint(low, high) for _ in range(length)], 5) is not None
                for _ in range(DRAWS)
            )
            for length in LENGTHS
        ]
        print(f"random {low} to {high}: {claims} claims in {DRAWS} at {LENGTHS} terms", flush=True)
    flips = [list(one) for one in itertools.product((0, 1), repeat=8)]
    print(f"of {len(flips)} lists of 8 flips: {[one for one in flips if guess_rule(one, 5)]}")


if __name__ == "__main__":
    if "OUTRANGE_DATA" not in os.environ:
        sys.exit("Set OUTRANGE_DATA to the folder that holds oeis/easy-35.jsonl and easy-20.jsonl.")
    measure_oeis(Path(os.environ["OUTRANGE_DATA"]) / "oeis")
    measure_random()
