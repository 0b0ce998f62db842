"""A setup is a task, a model and their training, fully resolved. It names and builds its runs."""

from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from outrange.core.errors import located
from outrange.core.options import Options
from outrange.core.randomness import derive_seed
from outrange.core.references import is_local_path, leaves
from outrange.engine import settings
from outrange.engine.objectives.base import make_objective
from outrange.engine.settings import TrainSettings
from outrange.models.base import Model, Predictor
from outrange.runs.components import Component as Component
from outrange.runs.components import without_paths
from outrange.store.folders import fingerprint
from outrange.store.records import CodePath, HubVersion, RunConfig
from outrange.tasks.base import Task
from outrange.usercode.storing import NamedCode


@dataclass(frozen=True)
class Setup:
    """A setup holds everything but the seed that decides a run's weights."""

    task_part: Component
    model_part: Component
    train: TrainSettings | None
    """None for a model that is not trained."""
    data_folder: Path | None = None
    """For a stored run whose code reads data: where its copies lie as the originals did."""
    hub: HubVersion | None = None
    """The commit to read of its checkpoint on the hub, so that all its runs get the same one."""
    patches: str = ""
    """A digest of what the program has changed in torch, NumPy or outrange, if anything."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave the task out, for a worker to build anew: it may hold what cannot be pickled."""
        return {key: value for key, value in vars(self).items() if key != "task"}

    def trained_with(self, **changes: object) -> "Setup":
        """Give it with other keys of [train]. The two share a task, which may be slow to build."""
        assert self.train is not None
        other = replace(self, train=self.train.model_copy(update=changes))
        vars(other)["task"] = self.task
        return other

    @property
    def doubles(self) -> bool:
        """Whether its budget is found by doubling, up to `train.max_steps`."""
        return bool(self.train and self.train.max_steps)

    def beside_its_data(self) -> AbstractContextManager[None]:
        """Make the relative paths in a stored run's code lead to its own data, for a while."""
        return chdir(self.data_folder) if self.data_folder else nullcontext()

    @cached_property
    def task(self) -> Task[Any]:
        with self.task_part.own_code(), self.beside_its_data():
            task: Task[Any] = self.task_part.kind(self.task_part.options)
        return task

    @property
    def code(self) -> dict[str, NamedCode]:
        """The user's code in its task and model, by its reference in config.json."""
        parts = self.task_part, self.model_part
        return {named.stored_reference: named for part in parts for named in part.code.values()}

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "task": self.task_part.identity(self.task_part.options.deciding_values()),
            "model": self.model_part.identity(self.model_part.options.deciding_values()),
            "train": self.train and self.train.deciding_values(),
            "engine": settings.REVISION,
            **({"patches": self.patches} if self.patches else {}),
        }

    @cached_property
    def network_name(self) -> str:
        """A name shared by models that differ only in their symbols, and little in how many."""
        model, task = self.model_part, self.task
        symbols = len(task.vocabulary).bit_length() // 4
        kind = [self.task_part.name, symbols, self.train and self.train.loss_on]
        return fingerprint([model.identity(model.options.naming_values()), kind])

    @property
    def folders_digest(self) -> str | None:
        """A digest of the folders that an untrained model answers from, in place of weights."""
        options = self.model_part.options
        if self.train or self.model_part.code:
            return None
        has_folder = any(map(is_local_path, leaves(options.model_dump())))
        return fingerprint(options.deciding_values()) if has_folder else None

    def device(self, chosen: str, is_named: bool) -> str:
        """Give the device of its runs: the chosen one, unless that was left to outrange."""
        return "cpu" if self.model_part.kind.prefers_cpu and not is_named else chosen

    def run_name(self, seed: int) -> str:
        return fingerprint({**self.identity, "seed": seed})

    def config(self, seed: int) -> RunConfig:
        return RunConfig(
            seed=seed,
            task=self.task_part.stored(),
            model=self.model_part.stored(),
            train=without_paths(self.train.model_dump(mode="json")) if self.train else None,
            code={reference: named.config() for reference, named in self.code.items()},
            folders_digest=self.folders_digest,
            task_state=self.task.example_source.state(),
        )

    def _pinned_options(self) -> Options:
        options = self.model_part.options
        if not (self.hub and self.hub.commit and (name := dict(options).get(self.hub.option))):
            return options
        pinned = f"{name.partition('@')[0]}@{self.hub.commit}"
        return options.model_copy(update={self.hub.option: pinned})

    def new_model(self, seed: int) -> Model[Any]:
        """Build the model on the CPU, so that a seed gives the same weights on every device."""
        part, vocabulary = self.model_part, self.task.vocabulary
        with torch.random.fork_rng([]), self.beside_its_data():
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            with part.own_code():
                model: Model[Any] = part.kind(self._pinned_options(), vocabulary)
            if self.train:
                fill_lazy_layers(model, self.task, self.train)
            if isinstance(model, Predictor):
                model.check_task(self.task.objective)
                self.task.check_reading_ahead()
                if model.shots_wanted:
                    with located("shots"):
                        model.shots = self.task.sample("train", model.shots_wanted, seed)
        return model


@torch.no_grad()
def fill_lazy_layers(model: Model[Any], task: Task[Any], settings: TrainSettings) -> None:
    """Give torch's lazy layers their shapes, which they learn only from a first input.

    Until then their weights cannot be counted, moved or loaded. The model is on the CPU.
    """
    if any(map(is_lazy, [*model.parameters(), *model.buffers()])):
        path = CodePath(device="cpu", precision="fp32", threads=1)
        examples = task.example_source.trial_examples(1)
        model.eval()(make_objective(model, task, settings, path).collate(examples).batch)
        model.train()
