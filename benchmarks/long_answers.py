"""Exact match of trained orbit models on answers of 10,000 tokens or more, by `prune`.

    python benchmarks/long_answers.py out/orbit

It reuses the `add` runs of the orbit study in that folder, and trains them if they are missing.
Like any `run`, it replaces the folder's report.
"""

import sys
from pathlib import Path

import outrange
from outrange.report.results import load_results

STUDY = {
    "name": "long answers",
    "seeds": [0, 1, 2, 3, 4],
    "tasks": [{"name": "coper", "far_range": [71, 79]}],
    "models": [{"name": "orbit"}],
    "grid": {"models.prune": [0.05, 0.0]},
    "eval": {"splits": ["far"], "examples_by_split": {"far": 200}},
}


def main(folder: Path) -> None:
    outrange.run_study(STUDY, folder)
    for group in load_results([folder]).groups:
        for run in group.runs:
            examples = run.examples("far")
            long = examples[examples["target"].str.len() >= 10_000]
            right = int(long["exact_match"].sum())
            print(f"{group.model}, seed {run.entry.seed}: {right} of {len(long)} exact")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
