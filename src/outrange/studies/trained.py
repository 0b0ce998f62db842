"""Asking a stored run about one input."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from outrange.core.errors import InputError, located
from outrange.engine.checkpoints import load_weights
from outrange.engine.hardware import choose_code_path, choose_device
from outrange.store.folders import RunFolder, StudyFolder
from outrange.studies.setups import Setup
from outrange.studies.testing import predict_examples

RUNS_LISTED = 20


@dataclass(frozen=True)
class Answer:
    input: str
    target: str
    answer: str
    """The model's own greedy answer."""
    correct: bool
    split: str | None
    """The split whose range holds the input."""
    scores: dict[str, float]


def predict(run: str | PathLike[str], text: str, *, device: str = "auto") -> Answer:
    """A trained model's answer beside the right one. A user's code comes from the run's copy."""
    folder = RunFolder(Path(run))
    config = folder.config()
    if config is None:
        raise InputError(_not_a_run(folder.path))
    fit = folder.fit()
    if fit is None:
        raise InputError(f"{run} has not finished training. Run its study again first.")
    if fit.diverged:
        raise InputError(f"{run} diverged, so it has no answers. Try a lower learning rate.")
    with located(run):
        setup = Setup.from_config(config, folder.path)
    if setup.model_part.kind.revision != config.model.revision:
        raise InputError(
            f"{run} was trained with revision {config.model.revision} of {config.model.name}, "
            "which has changed since. Run its study again."
        )
    example, model = setup.task.solve(text), setup.new_model(config.seed)
    with located("the input is too long for this model"):
        model.check_length(example.length)
    if setup.train:
        load_weights(folder.weights, model)
    else:
        model.load_pretrained()
    precision = setup.train.precision if setup.train else "fp32"
    path = choose_code_path(choose_device(device), precision, model)
    (prediction,) = predict_examples(setup, model.to(path.device), path, [example], True)
    answer = prediction.forced if prediction.generated is None else prediction.generated
    return Answer(
        input=example.input,
        target=example.target,
        answer=answer,
        correct=answer == example.target,
        split=setup.task.split_of(example),
        scores=setup.task.score(example, prediction),
    )


def _not_a_run(path: Path) -> str:
    study = StudyFolder(path)
    record = study.record()
    if record is None:
        return f"{path} is not a run: it has no config.json. Name a folder in a study's runs/."
    runs = [
        f"\n  {study.run(run.run).path}  ({group.model} on {group.task}, seed {run.seed})"
        for group in record.groups
        for run in group.runs
    ]
    more = "\n  (results.csv has the rest)" * (len(runs) > RUNS_LISTED)
    return f"{path} is a whole study. Name one of its runs:{''.join(runs[:RUNS_LISTED])}{more}"
