"""Checks the rule by which `train.max_steps` stops, on the atlas's tasks and models.

    python benchmarks/stopping.py known DIR    # four known cells, tuned as in the atlas
    python benchmarks/stopping.py twice DIR    # random cells, and each at twice its final budget

It prints a line of JSON for each cell as it ends. Run again, it resumes.
"""

import argparse
import json
import random
import tomllib
from pathlib import Path

import outrange
from outrange.studies.spec.study_file import built_in_studies

ATLAS = tomllib.loads(built_in_studies()["atlas"].read_text())
KNOWN = [
    ("parity-check", "lstm"),
    *(("mqar", model) for model in ("attention", "stick-breaking", "mamba2")),
]
FIRST_STEPS, CELLS = 250, 20
# The atlas trains on neither seed. One rate, between its two, saves the time of tuning.
DRAWING_SEED, TRAINING_SEED, RATE = 27, 101, 0.01


class JudgedError(Exception):
    """Ends a study at its verdicts, before any figure is drawn."""


def judged(cell, out, seeds, tune, **train):
    """Train one cell of the atlas with other keys of [train], and give its group's summary."""
    task, model = cell
    study = ATLAS | {
        "seeds": seeds,
        "tasks": [one for one in ATLAS["tasks"] if one["name"] == task],
        "models": [one | {"only_for": [task]} for one in ATLAS["models"] if label(one) == model],
        "train": ATLAS["train"] | train,
        "tune": tune,
    }

    def stop(summary):
        raise JudgedError(summary.groups[0])

    try:
        outrange.run_study(study, out / f"{task}-{model}", workers=0, on_verdicts=stop)
    except JudgedError as ending:
        return ending.args[0]


def label(model):
    return model.get("label", model["name"])


def describe(group):
    return {
        "verdicts": [seed.verdict for seed in group.runs],
        "steps": [seed.examples_seen // ATLAS["train"]["batch_size"] for seed in group.runs],
        "examples_needed": [seed.examples_needed for seed in group.runs],
        "skill": [seed.skill for seed in group.runs],
        "rates_that_fit": group.rates_that_fit,
    }


def known(out, ceiling):
    for cell in KNOWN:
        group = judged(cell, out, [0, 1, 2], ATLAS["tune"], steps=FIRST_STEPS, max_steps=ceiling)
        yield {"cell": cell, **describe(group)}


def twice(out, ceiling):
    cells = [
        (task["name"], label(model))
        for task in ATLAS["tasks"]
        for model in ATLAS["models"]
        if task["name"] in model.get("only_for", [task["name"]])
    ]
    for cell in random.Random(DRAWING_SEED).sample(cells, CELLS):
        fixed = (cell, out, [TRAINING_SEED], {})
        final = describe(judged(*fixed, learning_rate=RATE, steps=FIRST_STEPS, max_steps=ceiling))
        longer = judged(*fixed, learning_rate=RATE, steps=2 * final["steps"][0], max_steps=0)
        yield {"cell": cell, "final": final, "twice": describe(longer)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("check", choices=["known", "twice"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--max-steps", type=int, default=2000)
    arguments = parser.parse_args()
    for line in {"known": known, "twice": twice}[arguments.check](
        arguments.out, arguments.max_steps
    ):
        print(json.dumps(line), flush=True)
