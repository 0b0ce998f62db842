"""A paper-size step's memory, and the studies that the part `growth` of against.py times.

python benchmarks/scaling.py memory
"""

import resource
import subprocess
import sys
import tempfile
import time

import outrange
from outrange.engine.hardware import choose_code_path, running_on
from outrange.engine.objectives.base import make_objective
from outrange.engine.optimizers import new_optimizer
from outrange.engine.steps import take_step
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import load_study

TASK = {"name": "coper", "cycles": 1, "train_range": [3, 5], "whole_range": [2, 6]}
STUDY = {
    "name": "scaling",
    "seeds": [0],
    "tasks": [{**TASK, "hollow": [[4, 4]], "train_examples": 10_000}],
    "models": [{"name": "transformer", "width": 16, "layers": 1, "heads": 2, "ffn_width": 16}],
    "train": {"steps": 200, "batch_size": 16},
    "eval": {"examples": 500, "curve_points": 2},
}
TENFOLD = {
    "As it is": {},
    "With ten times the length": {"tasks.cycles": 17},  # 23 tokens on average become 230
    "With ten times the batch": {"train.batch_size": 160},
    "With ten times the steps": {"train.steps": 2000},
    "With ten times the runs": {"seeds": list(range(10))},
}
# A study, and the number of a group in it.
PAPER_MODELS = [("coper-architectures", number) for number in range(6)] + [("mode", 0)]


def study_seconds(overrides: dict) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        outrange.run_study(STUDY, out, overrides=overrides, device="cpu", workers=0, progress=False)
        return time.process_time() - started


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure_study(name: str) -> None:
    study_seconds({"train.steps": 1, "eval.examples": 10})  # imports
    print([study_seconds(TENFOLD[name]), peak_gigabytes()])


def measure_step(study: str, number: str) -> None:
    file = load_study(study, "paper", {})
    group = expand(file.study, file.base)[int(number)]
    setup = group.trials[0].setup
    model = setup.new_model(0)
    path = choose_code_path("cpu", setup.train.precision, model)
    objective = make_objective(model, setup.task, setup.train, path)
    optimizer, size = new_optimizer(model, setup.train), setup.train.batch_size
    examples = setup.task.sample("train", size, 0)
    with running_on(path):
        take_step(objective, optimizer, examples[:1], 0)  # the optimizer makes its state
        take_step(objective, optimizer, examples, 1)
    print(f"{group.label}: {peak_gigabytes():.1f} GB in {len(objective.passes(examples))} passes")


def main(what: str, *arguments: str) -> None:
    if what == "study":
        measure_study(*arguments)
    elif what == "memory":
        for study, number in PAPER_MODELS:
            subprocess.run([sys.executable, __file__, "step", study, str(number)], check=True)
    else:
        measure_step(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
