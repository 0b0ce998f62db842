"""One run, the [eval] table that says how it is tested, and what its folder says is left of it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from filelock import Timeout
from pydantic import Field

from outrange.core.errors import InputError, located
from outrange.core.options import Count, Options
from outrange.runs.configs import config_is_stored, store_config
from outrange.runs.setups import Setup
from outrange.store.folders import RunFolder, fingerprint
from outrange.tasks.base import Task

# MERGED: The [eval] table of a study, and the names of its tests.
# Raise it when the same weights get other scores: old tests are then not reused.
REVISION = 1

Examples = Annotated[Count, Field(le=1_000_000)]


class EvalSettings(Options):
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

    def counts(self, task: Task[Any]) -> dict[str, int]:
        """The splits to test, `id` first, and how many examples each gets."""
        if not self.generate and (task.needs_generation or task.headline == "generated_accuracy"):
            raise InputError("it is judged on the model's own answers. Set eval.generate = true.")
        default = [*task.default_tests, *self.examples_by_split]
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
        return {s: task.size(s) or self.examples_by_split.get(s, self.examples) for s in ordered}

    def test_names(self, setup: Setup) -> dict[str, str]:
        """Tests are named apart from the run, so a new test trains nothing."""
        task, model = (
            part.identity(part.options.naming_values())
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


# MERGED: One run, and what its folder says is left of it.
@dataclass(frozen=True)
class Run:
    label: str
    setup: Setup
    seed: int
    folder: RunFolder
    eval: EvalSettings
    tested: bool = True
    """False for a trial of [tune]: it is judged on `val` alone."""

    def missing_tests(self) -> dict[str, str]:
        names = self.eval.test_names(self.setup) if self.tested else {}
        return {split: name for split, name in names.items() if not self.folder.test(name)}

    def is_done(self) -> bool:
        fit = self.folder.fit()
        return fit is not None and (fit.diverged or not self.missing_tests())

    def save_config(self) -> None:
        """Also for a finished run: options outside its name may have changed since."""
        if not config_is_stored(self.setup, self.seed, self.folder):
            with suppress(Timeout), self.folder.locked(wait=False):  # or its holder does it
                store_config(self.setup, self.seed, self.folder)
