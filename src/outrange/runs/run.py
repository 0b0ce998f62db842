"""One run, the [eval] table that says how it is tested, and what its folder says is left of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from filelock import Timeout
from pydantic import Field, ValidationInfo, field_validator, model_validator

from outrange.core.errors import InputError, located
from outrange.core.examples import Example
from outrange.core.options import Count, Options, PathOption
from outrange.engine.checkpoints import lost_state
from outrange.runs.setups import Setup
from outrange.runs.stored import config_is_stored, store_config
from outrange.store.folders import RunFolder, fingerprint
from outrange.tasks.base import Task, default_tests
from outrange.tasks.fair_inputs import can_be_challenged
from outrange.tasks.position_ids import with_position_ids
from outrange.verdicts.evidence import missing_evidence
from outrange.verdicts.evidence.base import EvidenceKind
from outrange.verdicts.evidence.challenge import StoredChallenge
from outrange.verdicts.findings import Verdict
from outrange.verdicts.groups import verdict_of_tests
from outrange.verdicts.thresholds import Thresholds

# Raise it when the same weights get other scores: old tests are then not reused.
REVISION = 1

Examples = Annotated[Count, Field(le=1_000_000)]


class EvalVariant(Options):
    """One [[eval.variants]] table: another way to test runs that are trained already."""

    label: str = Field(min_length=1, max_length=200)
    """What its rows in the report are called, after the name of the model or the task."""
    model: dict[str, Any] = {}
    """Options of the model that leave its weights as they are, as in {loops = 8}."""
    task: dict[str, Any] = {}
    """Options of the task that leave its vocabulary and its training range as they are."""
    inputs: PathOption | None = None
    """A file of inputs to test on: a .txt with one on each line, or a table with a column input."""
    only_for: tuple[str, ...] = ()
    """Names or labels of models or tasks. By default it is for all that have its options."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.model or self.task or self.inputs):
            raise ValueError("it changes nothing. Give it model, task or inputs.")
        return self


class EvalSettings(Options):
    """How a study tests its runs: its [eval] table."""

    examples: Examples = 1000
    """Test examples in each split. A split that is a file is tested whole."""
    splits: tuple[str, ...] | None = None
    """A list of the splits to test, such as ["id", "hollow", "far"]. By default, all but far."""
    examples_by_split: dict[str, Examples] = {}
    """Other counts for some splits, as in {far = 100}, which also adds far to the default."""
    generate: bool = True
    """Also decode greedily, for generated_accuracy. On long answers it takes most of the time."""
    curve_points: Count = 20
    """How often in training the loss of every split is logged."""
    variants: tuple[EvalVariant, ...] = Field((), exclude=True)
    """[[eval.variants]] tables. Each tests the trained runs in another way, in rows of its own."""

    @field_validator("variants", mode="before")
    @classmethod
    def _each_variant(cls, tables: Any, info: ValidationInfo) -> list[EvalVariant]:
        """Parse them one by one, so that a message names the table and its key."""
        if not isinstance(tables, list | tuple):
            raise ValueError("it is not a list of tables. Write each under [[eval.variants]].")
        variants = []
        for number, table in enumerate(tables, 1):
            with located(f"entry {number}"):
                if not isinstance(table, dict | EvalVariant):
                    raise InputError("it is not a table. Write it under [[eval.variants]].")
                variants.append(EvalVariant.parse(dict(table), info.context))
        return variants

    def examples_of(self, task: Task[Any], split: str, count: int, seed: int) -> Sequence[Example]:
        return task.sample(split, count, seed)

    def counts(self, task: Task[Any]) -> dict[str, int]:
        """The splits to test, `id` first, and how many examples each gets."""
        if not self.generate and (task.needs_generation or task.headline == "generated_accuracy"):
            raise InputError("it is judged on the model's own answers. Set eval.generate = true.")
        default = [*default_tests(task), *self.examples_by_split]
        wanted = ["id", *(default if self.splits is None else self.splits)]
        for split in [*wanted, *self.examples_by_split]:
            if split in ("train", "val"):
                raise InputError(f"{split!r} is not a test split. Take it out of [eval].")
            try:
                task.check_split(split)
            except InputError as error:
                hint = " Or leave it out of eval.splits." if split in task.outside_splits else ""
                raise InputError(f"{error}{hint}") from error
        ordered = [split for split in task.splits if split in wanted]
        size = task.example_source.size
        return {s: size(s) or self.examples_by_split.get(s, self.examples) for s in ordered}

    def test_names(self, setup: Setup) -> dict[str, str]:
        """Name each split's test. The names are not the run's, so a new test trains nothing."""
        task, model = (
            part.identity(part.options.values_in_test_name())
            for part in (setup.task_part, setup.model_part)
        )
        with located(f"task {setup.task_part.name}"):
            counts = self.counts(setup.task)
        # Release 0.2.0 let a split count though the starting weights had been trained past it.
        revision = [REVISION, "init_from"] if setup.train and setup.train.init_from else REVISION
        return {
            split: fingerprint([revision, task, model, split, count, self.generate])
            for split, count in counts.items()
        }


class EvalOnInputs(EvalSettings):
    """Tests a variant's own inputs in place of drawn ones. If none is in range, `id` is drawn."""

    inputs: dict[str, tuple[str, ...]]
    """By the split whose range holds them."""

    def examples_of(self, task: Task[Any], split: str, count: int, seed: int) -> Sequence[Example]:
        if split not in self.inputs:
            return super().examples_of(task, split, count, seed)
        return with_position_ids(task, list(map(task.solve, self.inputs[split])))

    def counts(self, task: Task[Any]) -> dict[str, int]:
        own = {split: len(self.inputs[split]) for split in task.splits if split in self.inputs}
        return {"id": super().counts(task)["id"]} | own

    def test_names(self, setup: Setup) -> dict[str, str]:
        names = super().test_names(setup)
        return names | {s: fingerprint([names[s], texts]) for s, texts in self.inputs.items()}


@dataclass(frozen=True)
class Run:
    """One setup and one seed, with the folder that stores what has been done of it."""

    label: str
    setup: Setup
    seed: int
    folder: RunFolder
    eval: EvalSettings
    tested: bool = True
    """False for a trial of [tune], or one budget of a doubling: those are judged on `val` alone."""
    thresholds: Thresholds = field(default_factory=Thresholds)
    """Those of its study. They decide whether it is challenged."""
    trained_as: Setup | None = None
    """For a variant, the setup that its folder was trained with. `setup` is then only tested."""

    def test_names(self) -> dict[str, str]:
        return self.eval.test_names(self.setup) if self.tested else {}

    def missing_tests(self) -> list[str]:
        """List the splits that have no scores yet."""
        return [split for split, name in self.test_names().items() if not self.folder.test(name)]

    def missing_evidence(self) -> dict[str, list[EvidenceKind[Any]]]:
        """List, by split, the kinds of evidence that are still to be collected."""
        return missing_evidence(self.folder, self.setup.task, self.test_names())

    def verdict_of_tests(self) -> Verdict:
        return verdict_of_tests(self.folder, self.test_names(), self.setup.task, self.thresholds)

    def lacks_challenge(self) -> bool:
        """Whether its tests call for a challenge that its folder does not hold."""
        if not (self.tested and can_be_challenged(self.setup.task)):
            return False
        stored = StoredChallenge(self.folder, self.test_names()).read()
        if stored and stored.families:
            return False
        try:
            verdict = self.verdict_of_tests()
        except InputError:  # a damaged test, which the report names
            return False
        return verdict == Verdict.GENERALIZES or (verdict.is_of_outside and stored is None)

    def can_be_loaded(self) -> bool:
        """Whether the finished model can be had again without training."""
        weights = self.folder.weights
        return self.setup.train is None or (weights.exists() and not lost_state(weights))

    def lacks_validation(self) -> bool:
        """Whether it is trained, and its doubling still waits for its skill on `val`."""
        fit = self.folder.fit() if self.setup.doubles and not self.trained_as else None
        return bool(fit and not fit.diverged and fit.val_skill is None)

    def is_done(self) -> bool:
        """Whether nothing is left to do. Only missing scores are worth training a run again."""
        if (fit := self.folder.fit()) is None:
            return False
        if fit.diverged or (self.trained_as and not self.can_be_loaded()):
            return True
        if self.lacks_validation():
            return False
        if self.missing_tests():
            return False
        return not ((self.missing_evidence() or self.lacks_challenge()) and self.can_be_loaded())

    def save_config(self) -> None:
        """Store its settings, even if it is finished: options outside its name may have changed."""
        if not config_is_stored(self.setup, self.seed, self.folder):
            with suppress(Timeout), self.folder.locked(wait=False):  # or its holder does it
                store_config(self.setup, self.seed, self.folder)
