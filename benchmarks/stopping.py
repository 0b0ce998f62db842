"""Checks the rule by which `train.max_steps` stops: `python benchmarks/stopping.py DIR`.

It trains random cells of the atlas, and then each at twice its final budget. It prints a line of
JSON for each cell as it ends. Run again, it resumes.
"""

import argparse
import json
import random
from pathlib import Path

import outrange
from outrange.studies.atlas.protocol import atlas_study, known_models, protocol_for

CELLS = 20
# The atlas trains on neither seed. One rate, between its two, saves the time of tuning.
DRAWING_SEED, TRAINING_SEED, RATE = 27, 101, 0.01


class JudgedError(Exception):
    """Ends a study at its verdicts, before any figure is drawn."""


def judged(task, model, out, **train):
    """Train one cell of the atlas with other keys of [train], and give its steps and verdict."""
    settings = {"seeds": [TRAINING_SEED], "train": {"learning_rate": RATE, **train}}
    study = protocol_for(model, {}, [task], quick=False, overrides=settings).study

    def stop(summary):
        raise JudgedError(summary.groups[0].runs[0])

    try:
        outrange.run_study(study, out / f"{task}-{model}", workers=0, on_verdicts=stop)
    except JudgedError as ending:
        (seed,) = ending.args
        return {
            "steps": seed.examples_seen // study["train"]["batch_size"],
            "verdict": seed.verdict,
        }


def main(out):
    atlas = atlas_study()
    mixers = [name for name, model in known_models(atlas).items() if "mixer" in model]
    cells = [(task["name"], model) for task in atlas.tasks for model in mixers]
    for cell in random.Random(DRAWING_SEED).sample(cells, CELLS):
        final = judged(*cell, out)
        twice = judged(*cell, out, steps=2 * final["steps"], max_steps=0)
        print(json.dumps({"cell": cell, "final": final, "twice": twice}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    main(parser.parse_args().out)
