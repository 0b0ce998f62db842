"""`judge` tests and challenges a model that was made elsewhere, as a study does with its runs."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrange.core.credentials import without_credentials
from outrange.core.errors import InputError
from outrange.core.escaping import without_controls
from outrange.core.examples import Example, Prediction
from outrange.core.files import write_file
from outrange.core.options import Options
from outrange.core.randomness import derive_seed
from outrange.engine.checks import check_trained
from outrange.engine.hardware import choose_code_path, running_on
from outrange.engine.objectives.base import Objective, make_objective
from outrange.engine.settings import TrainSettings
from outrange.models.base import TokenModel, count_parameters
from outrange.models.batch import TokenBatch
from outrange.readers.answers import as_predictions
from outrange.report.build import Report, build_report
from outrange.report.ownership import check_report_replaceable
from outrange.report.page.render import notebook_table
from outrange.report.printing import print_verdicts
from outrange.runs.run import EvalSettings
from outrange.store.folders import StudyFolder, fingerprint
from outrange.store.records import ComponentConfig, FitRecord
from outrange.store.study_record import GroupEntry, RunEntry, StudyRecord
from outrange.studies.recording import task_entry
from outrange.tasks import make_task
from outrange.tasks.base import Task
from outrange.tasks.fair_inputs import can_be_challenged
from outrange.usercode import shown
from outrange.verdicts.evidence import collect_evidence, missing_evidence
from outrange.verdicts.evidence.base import ModelUnderTest, SplitTest, StoredTest
from outrange.verdicts.evidence.challenge import (
    MAX_TRIES,
    Challenge,
    Counterexample,
    Effort,
    StoredChallenge,
)
from outrange.verdicts.findings import Verdict
from outrange.verdicts.groups import verdict_of_tests
from outrange.verdicts.splits import Scores
from outrange.verdicts.summarizing import summarize
from outrange.verdicts.summary import Summary
from outrange.verdicts.thresholds import Thresholds

Answering = Callable[[list[str]], Sequence[str]]


@dataclass(frozen=True, repr=False)
class JudgedModel:
    """The verdict on a model that was made elsewhere, which `judge` returns.

    Printed, it is the table that a study shows.
    """

    verdict: Verdict
    """What the tests and the challenge say of the model."""
    holds_to: int | None
    """For a task with lengths, the greatest tested one up to which it keeps its skill."""
    splits: dict[str, Scores]
    """For each split, the mean of each metric."""
    notes: list[str]
    """What qualifies the verdict."""
    counterexample: Counterexample | None
    """The smallest input that it was found to get wrong, if there is any."""
    challenge: Challenge | None
    """The families' scores and the count of tries. None if the model did not fit the task."""
    summary: Summary
    """What its report's summary.json holds."""
    _files: dict[Path, bytes] = field(compare=False)

    def write_report(self, out: str | PathLike[str]) -> Report:
        """Write the model's answers into the folder `out`, and build a report there."""
        folder = StudyFolder(Path(out))
        folder.check_usable()
        folder.check_name(self.summary.name)
        if folder.record() is None:
            check_report_replaceable(folder.path)
        for name, data in self._files.items():
            write_file(folder.path / name, data)
        return build_report(out)

    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            print_verdicts(self.summary)
        return text.getvalue().strip()

    def _repr_html_(self) -> str:
        return without_controls(notebook_table(self.summary, []))


def judge(
    task: str | type,
    model: Answering | nn.Module,
    options: Mapping[str, Any] | None = None,
    thresholds: Thresholds | None = None,
    *,
    examples: int = 1000,
    tries: int = MAX_TRIES,
    seed: int = 0,
) -> JudgedModel:
    """Test and challenge a model that was made elsewhere, and give it a verdict.

    Args:
        task: The name or the class of a task of tokens. Its training range must be the model's.
        model: A function from a list of inputs to a list of answers, as text. Or a causal torch
            module from token ids, examples × time, to logits, examples × time × vocabulary.
        options: The task's options, as in a study's `[[tasks]]` table.
        thresholds: The verdict's thresholds, if not the usual ones.
        examples: How many test examples each split has.
        tries: About how many inputs the challenge asks. It needs some hundreds at the least.
        seed: It decides the test examples and the challenge.
    """
    rule, thresholds = make_task(task, options), thresholds or Thresholds()
    if not rule.is_spelled:
        raise InputError(f"{shown(task)} is a task of numbers. Score its answers with `score`.")
    if isinstance(model, type) or not callable(model):
        raise InputError("the model is no function and no torch module. Give one, and not a class.")
    if not isinstance(tries, int) or tries < 1:
        raise InputError(f"a challenge cannot make {tries!r} tries. Give a whole number from 1 up.")
    counts = EvalSettings.parse({"examples": examples}).counts(rule)
    tests = {split: rule.sample(split, count, seed) for split, count in counts.items()}
    with TemporaryDirectory() as temporary, _under_test(model, rule, tests, seed) as asked:
        study = StudyFolder(Path(temporary))
        entry = _test_and_challenge(study, rule, asked, tests, thresholds, tries, seed)
        parameters = count_parameters(model) if isinstance(model, nn.Module) else 0
        study.run(entry.run).save(FitRecord(parameters=parameters))
        study.save(_record(task, rule, model, thresholds, entry))
        summary = summarize([study.path])
        paths = (path for path in sorted(study.path.rglob("*")) if path.is_file())
        files = {path.relative_to(study.path): path.read_bytes() for path in paths}
    (group,) = summary.groups
    return JudgedModel(
        verdict=group.verdict,
        holds_to=group.holds_to,
        splits=group.splits,
        notes=list(map(str, group.notes)),
        counterexample=group.counterexample,
        challenge=group.runs[0].challenge,
        summary=summary,
        _files=files,
    )


def _test_and_challenge(
    study: StudyFolder,
    task: Task[Any],
    model: ModelUnderTest,
    tests: Mapping[str, Sequence[Example]],
    thresholds: Thresholds,
    tries: int,
    seed: int,
) -> RunEntry:
    folder = study.run("unnamed")
    names = {split: fingerprint([split, len(own)]) for split, own in tests.items()}
    for split, kinds in missing_evidence(folder, task, names).items():
        test = SplitTest(task, split, tests[split], seed)
        collect_evidence(kinds, model, test, StoredTest(folder, names[split]))
    verdict = verdict_of_tests(folder, names, task, thresholds)
    if can_be_challenged(task) and verdict.is_of_outside:
        stored = StoredChallenge(folder, names)
        effort = Effort(tries, has_families=verdict == Verdict.GENERALIZES)
        stored.save(stored.collect(model, task, seed, effort))
    # The model has no settings to be named by, so its answers name it.
    name = fingerprint([folder.examples(own).to_json() for own in names.values()])
    folder.path.rename(study.run(name).path)
    return RunEntry(seed=seed, run=name, tests=names)


def _record(
    name: str | type, task: Task[Any], model: object, thresholds: Thresholds, run: RunEntry
) -> StudyRecord:
    label = name.__name__ if isinstance(name, type) else name.rpartition(":")[2]
    title = getattr(model, "__name__", type(model).__name__).replace("<lambda>", "function")
    options = without_credentials(task.options.model_dump(mode="json"))
    config = ComponentConfig(name=label, revision=task.revision, options=options)
    group = GroupEntry(
        task=label,
        model=title,
        title=title,
        names=[title],
        grid={},
        facts=dict(task.facts),
        model_options={},
        train=None,
        runs=[run],
        trials=[],
    )
    return StudyRecord(
        name=f"{title} on {label}",
        description="The model was made elsewhere, so what it was trained on is not known here.",
        thresholds=thresholds.model_dump(),
        tasks=[task_entry(task, label, [label], config, list(run.tests), [])],
        groups=[group],
    )


@contextmanager
def _under_test(
    model: Answering | nn.Module, task: Task[Any], tests: Mapping[str, Sequence[Example]], seed: int
) -> Iterator[ModelUnderTest]:
    """Make the model ready to be asked. A module is checked first, and left as it was found."""
    if not isinstance(model, nn.Module):
        yield _Function(model, task)
        return
    modes = [(part, part.training) for part in model.modules()]
    network = model if isinstance(model, TokenModel) else _Network(model, task)
    device = next((str(p.device) for p in (*model.parameters(), *model.buffers())), "cpu")
    path = choose_code_path(device, "fp32", model).model_copy(update={"tuned": False})
    try:
        with running_on(path):
            check_trained(network.eval(), task, TrainSettings(), path, tests)
            torch.manual_seed(derive_seed(seed, "judge"))
            yield _Module(make_objective(network.eval(), task, TrainSettings(), path))
    finally:
        for part, was_training in modes:
            part.training = was_training


class _Network(TokenModel[Options]):
    """A plain module from token ids to logits, in the form that the engine asks."""

    def __init__(self, module: nn.Module, task: Task[Any]) -> None:
        super().__init__(Options(), task.vocabulary)
        self.module, self.symbols = module, len(task.vocabulary)

    def forward(self, batch: TokenBatch) -> Tensor:
        given = self.module(batch.tokens)
        logits = getattr(given, "logits", given[0] if isinstance(given, tuple) else given)
        wanted = (*batch.tokens.shape, self.symbols)
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"the model gave {found}. Return logits of the shape {wanted}: examples × time × "
                "the symbols of the task's vocabulary."
            )
        return logits


class _ShowsNoInside:
    def probes(self, example: Example, *names: str) -> dict[str, NDArray[Any]]:
        return {}


@dataclass(frozen=True)
class _Module(_ShowsNoInside):
    objective: Objective

    @torch.no_grad()
    def predict(self, examples: Sequence[Example], generate: bool) -> list[Prediction]:
        return self.objective.predict(examples, generate)


class _Function(_ShowsNoInside):
    """A function's answers, spelled as the task does. They are its own, and have no loss."""

    def __init__(self, function: Answering, task: Task[Any]) -> None:
        self.function, self.vocabulary = function, task.vocabulary

    def predict(self, examples: Sequence[Example], generate: bool) -> list[Prediction]:
        given = self.function([example.input for example in examples])
        return as_predictions(given, examples, self.vocabulary)
