"""Loads a finished run, so that its model can be asked about new inputs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrange.core.errors import InputError, located, shorten
from outrange.core.examples import Example, Prediction
from outrange.engine.checkpoints import load_weights
from outrange.engine.code_paths import choose_path
from outrange.engine.hardware import choose_device, without_tf32
from outrange.engine.objectives.base import make_objective
from outrange.engine.position_ids import check_fits, reads_ids
from outrange.models.base import Model, TokenModel
from outrange.runs.migrations import LOST_STATE, older_fault
from outrange.runs.setups import Setup
from outrange.runs.stored import naming_missing_paths, stored_setup
from outrange.runs.testing import TorchModelUnderTest
from outrange.store.folders import RunFolder
from outrange.store.records import CodePath
from outrange.tasks.base import Task
from outrange.tasks.example_checks import blaming
from outrange.tasks.position_ids import ids_after, with_position_ids
from outrange.usercode import faults_as_input_errors

TOO_LONG = "the input is too long for this model"


@dataclass(frozen=True)
class Answer:
    """A model's answer to one input, beside the right one."""

    input: str
    """The input, as the task spells it."""
    target: str
    """The right answer."""
    answer: str
    """The model's own greedy answer."""
    correct: bool | None
    """None where the task does not know the right answer. The target is then empty."""
    split: str | None
    """The split whose range holds the input."""
    scores: dict[str, float]
    """The answer's score on each of the task's metrics."""
    scratchpad: str | None = None
    """The steps that the model wrote before its answer, if the task has them."""


@dataclass(frozen=True)
class TrainedRun:
    """A finished run's model and task, which `load` returns."""

    model: Model[Any]
    """A torch module with the run's weights, in testing mode."""
    task: Task[Any]
    """The task that it was trained on."""
    _setup: Setup = field(repr=False)
    _path: CodePath = field(repr=False)

    @overload
    def predict(self, text: str) -> Answer: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, text: Iterable[str]) -> list[Answer]: ...

    def predict(self, text: str | Iterable[str]) -> Answer | list[Answer]:
        """Ask the model about `text`, an input of the task, and score its answer.

        A list of inputs is asked in batches, and gives a list of answers in the same order.
        """
        texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        if odd := [one for one in texts if not isinstance(one, str)]:
            raise InputError(f"{shorten(repr(odd[0]))} is no text. Give a text, or a list of them.")
        if not texts:
            return []
        with self._setup.beside_its_data(), without_tf32(self._path):
            examples = with_position_ids(self.task, list(map(self.task.solve, texts)))
            with located(TOO_LONG):
                check_fits(self.model, self.task, examples)
            predictions = under_test(self).predict(examples, generate=True)
            answers = list(map(self._scored, examples, predictions))
        return answers[0] if isinstance(text, str) else answers

    def _scored(self, example: Example, prediction: Prediction) -> Answer:
        answer = prediction.forced if prediction.generated is None else prediction.generated
        return Answer(
            input=example.input,
            target=example.target,
            answer=answer,
            correct=answer == example.target if example.target else None,
            split=self.task.split_of(example),
            scores=self.task.score(example.without_scratchpad(), prediction),
            scratchpad=prediction.scratchpad,
        )

    def logits(self, text: str) -> Tensor:
        """Compute the model's logits, as time × vocabulary.

        `text` is any string of the task's symbols, such as a part of an input.
        """
        setup, model = self._setup, self.model
        if not (setup.train and isinstance(model, TokenModel)):
            raise InputError("only a trained model of tokens has logits. Use predict.")
        if not (tokens := self.task.vocabulary.encode(text).tolist()):
            raise InputError("the text is empty. Give at least one of the task's symbols.")
        ids = self._position_ids(tokens) if reads_ids(model, self.task) else None
        with located(TOO_LONG):
            model.check_length(len(tokens) + 1 if ids is None else int(ids.max()) + 2)
        objective = make_objective(model, setup.model_task, setup.train, self._path)
        exact = without_tf32(self._path)
        with setup.beside_its_data(), torch.no_grad(), exact, objective.precision():
            prompt_end = self._prompt_end(tokens) if model.reads_whole_prompt else None
            return model.logits_of(tokens, prompt_end, ids).float()

    def _position_ids(self, tokens: list[int]) -> NDArray[np.int64]:
        """Give a part of an input the ids that the task gives to that part alone."""
        with self._setup.beside_its_data(), blaming(self.task, "position_ids"):
            prompt = np.array(tokens[: self._prompt_end(tokens)])
            return ids_after(self.task, prompt, len(tokens))

    def _prompt_end(self, tokens: list[int]) -> int | None:
        """Find the shortest start of the tokens that is a whole input, and return its end."""
        for end in range(1, len(tokens) + 1):
            with suppress(Exception):  # a user's `solve` may refuse a part in any way
                example = self.task.solve(self.task.vocabulary.decode(tokens[:end]))
                if (prompt := example.prompt.tolist()) == tokens[: len(prompt)]:
                    return example.prompt_end
        return None


def under_test(run: TrainedRun) -> TorchModelUnderTest:
    """Give a loaded run's model in the form that evidence is collected from."""
    return TorchModelUnderTest(run._setup, run.model, run._path)


def load(
    run: str | PathLike[str],
    *,
    step: int | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> TrainedRun:
    """Load a finished run, in the precision of its training.

    `run` is its folder in a study's runs/. `device` is a torch device, or "auto" for the best one
    here. Stored code that this user has not trained runs only with `trust_code`.

    With `step`, it has the weights that `train.keep_every` kept after that step. The run may then
    be unfinished, or still in training.
    """
    folder, here = RunFolder(Path(run)), choose_device(device)
    config = folder.finished_config() if step is None else folder.begun_config()
    weights = folder.weights if step is None else _kept_weights(folder, step)
    setup = stored_setup(folder, trust_code)
    here = setup.device(here, device.lower() != "auto")
    with located(run), naming_missing_paths(folder, config), faults_as_input_errors():
        if not setup.train:  # it answers from the commit that was tested
            setup = replace(setup, hub=folder.hub())
        model = setup.new_model(config.seed)
        if not setup.train:
            with setup.beside_its_data():
                model.load_pretrained()
    if setup.train:
        with setup.beside_its_data():
            if older_fault(setup, config.seed, folder, is_resumed=False) == LOST_STATE:
                raise InputError(f"{run}: {LOST_STATE}. Run its study again.")
        load_weights(weights, model.to(here))  # a layer's plain tensors would not move later
    before = environment.code_path if (environment := folder.environment()) else None
    with setup.beside_its_data():
        path = choose_path(
            model, setup.model_task, setup.train, here, lambda _: None, before, is_loading=True
        )
    return TrainedRun(model.eval(), setup.task, setup, path)


def _kept_weights(folder: RunFolder, step: int) -> Path:
    if not (steps := folder.kept_steps()):
        raise InputError(
            f"{folder.path} has kept no weights by step. Set train.keep_every, and run its study."
        )
    if step not in steps:
        listed = (
            [*map(str, steps)] if len(steps) < 5 else [*map(str, steps[:2]), "…", str(steps[-1])]
        )
        raise InputError(
            f"{folder.path} has no weights of step {step!r}. Choose from {', '.join(listed)}."
        )
    return folder.kept(int(step))


@overload
def predict(  # type: ignore[overload-overlap]
    run: str | PathLike[str], text: str, *, device: str = ..., trust_code: bool = ...
) -> Answer: ...


@overload
def predict(
    run: str | PathLike[str], text: Iterable[str], *, device: str = ..., trust_code: bool = ...
) -> list[Answer]: ...


def predict(
    run: str | PathLike[str],
    text: str | Iterable[str],
    *,
    device: str = "auto",
    trust_code: bool = False,
) -> Answer | list[Answer]:
    """Ask a finished run's model about an input, and return its answer beside the right one.

    `text` is an input of the run's task, or a list of them, which gives a list of answers. `run`,
    `device` and `trust_code` are as for `load`.
    """
    return load(run, device=device, trust_code=trust_code).predict(text)
