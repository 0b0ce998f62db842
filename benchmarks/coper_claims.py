"""What each change gains over the plain Transformer on Coper, with 95% t intervals over seeds.

    outrange run benchmarks/coper_claims.toml --out DIR
    python benchmarks/coper_claims.py DIR

The dense task has a smaller hole, so its gain in the hole is taken on the pairs that both hold out.
"""

import sys
from pathlib import Path
from statistics import fmean

import pandas as pd

import outrange
from outrange.verdicts.intervals import t_interval

METRIC = "first_cycle_accuracy"
PAIR = ["p1", "p2"]


def by_seed(examples: pd.DataFrame) -> pd.DataFrame:
    return 100 * examples.pivot_table(METRIC, index="seed", columns="split")


def with_interval(values: pd.Series) -> str:
    low, high = t_interval(list(values))
    return f"{fmean(values):.1f} [{low:.1f}, {high:.1f}]"


def main(folder: Path) -> None:
    groups = dict(iter(outrange.examples_frame(folder).groupby(["task", "model"], sort=False)))
    plain = groups.pop(next(iter(groups)))
    print("plain:", by_seed(plain).apply(with_interval).to_dict())
    for (task, model), changed in groups.items():
        tested = changed[["split", *PAIR]].drop_duplicates()
        gain = by_seed(changed) - by_seed(plain.merge(tested))
        gain["hollow less extrapolation"] = gain["hollow"] - gain["extrapolation"]
        print(f"{model} on {task}:", gain.apply(with_interval).to_dict())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
