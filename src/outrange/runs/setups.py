"""A setup is a task, a model and their training, fully resolved. It names and builds its runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch
from torch.nn.parameter import is_lazy

from outrange.core.errors import located
from outrange.core.options import Options
from outrange.core.randomness import derive_seed
from outrange.core.references import is_local_path, leaves, shown
from outrange.engine import settings
from outrange.engine.objectives.base import make_objective
from outrange.engine.settings import TrainSettings
from outrange.models.base import Model, Predictor
from outrange.runs.components import Component as Component
from outrange.runs.components import without_paths
from outrange.store.folders import fingerprint
from outrange.store.records import CodePath, HubVersion, RunConfig
from outrange.tasks.base import Task
from outrange.tasks.mixture import Mixture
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
    mixed_parts: tuple[Component, ...] = ()
    """The tasks of `train.mix`, in its order."""
    optimizer: NamedCode | None = field(default=None, compare=False)
    """The code that `train.optimizer` names. A stored run is loaded without it."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave the task out, for a worker to build anew: it may hold what cannot be pickled."""
        return {key: value for key, value in vars(self).items() if key not in ("task", "mixture")}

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
        return self._built(self.task_part)

    def _built(self, part: Component) -> Task[Any]:
        with part.own_code(), self.beside_its_data():
            task: Task[Any] = part.kind(part.options)
        return task

    @cached_property
    def mixture(self) -> Mixture | None:
        if not (self.train and self.train.mix):
            return None
        others, labels = [], mixed_labels(self.train)
        for label, entry, part in zip(labels, self.train.mix, self.mixed_parts, strict=True):
            per_step = max(round(entry.weight * self.train.batch_size), 1)
            others.append((label, self._built(part), per_step, entry.mark))
        with self.beside_its_data():
            return Mixture(self.task, others)

    @property
    def model_task(self) -> Task[Any]:
        """The task as its model meets it: with the symbols of any tasks that are mixed in."""
        return cast(Task[Any], self.mixture or self.task)

    @property
    def code(self) -> dict[str, NamedCode]:
        """The user's code in its parts, by its reference in config.json."""
        parts = self.task_part, self.model_part, *self.mixed_parts
        every = [*(named for part in parts for named in part.code.values()), self.optimizer]
        return {named.stored_reference: named for named in every if named}

    def with_code(self, change: Callable[[NamedCode], NamedCode]) -> "Setup":
        """Give it with each piece of the user's code changed, as to name it otherwise."""
        task, model, *mixed = (
            replace(part, code={reference: change(named) for reference, named in part.code.items()})
            for part in (self.task_part, self.model_part, *self.mixed_parts)
        )
        optimizer = self.optimizer and change(self.optimizer)
        changed = replace(
            self, task_part=task, model_part=model, mixed_parts=tuple(mixed), optimizer=optimizer
        )
        vars(changed).update({key: value for key, value in vars(self).items() if key == "task"})
        return changed

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "task": self.task_part.identity(self.task_part.options.values_in_run_name()),
            "model": self.model_part.identity(self.model_part.options.values_in_run_name()),
            "train": self.train and self._train_identity(self.train),
            "engine": settings.REVISION,
            **({"patches": self.patches} if self.patches else {}),
        }

    def _train_identity(self, train: TrainSettings) -> dict[str, Any]:
        """The code and the tasks that [train] names are known by their content."""
        values = train.values_in_run_name()
        if self.optimizer:
            values["optimizer"] = f"{self.optimizer.named_by}:{self.optimizer.code.name}"
        if train.mix:
            values["mix"] = [
                [part.identity(part.options.values_in_run_name()), entry.weight, entry.mark]
                for entry, part in zip(train.mix, self.mixed_parts, strict=True)
            ]
        return values

    def _stored_train(self, train: TrainSettings) -> dict[str, Any]:
        values: dict[str, Any] = without_paths(train.model_dump(mode="json"))
        if self.optimizer:
            values["optimizer"] = self.optimizer.stored_reference
        for entry, part in zip(values["mix"], self.mixed_parts, strict=True):
            entry |= part.stored().model_dump(include={"name", "options"})
        return values

    @cached_property
    def network_name(self) -> str:
        """A name shared by models that differ only in their symbols, and little in how many."""
        model, task = self.model_part, self.model_task
        symbols = len(task.vocabulary).bit_length() // 4
        kind = [self.task_part.name, symbols, self.train and self.train.loss_on]
        return fingerprint([model.identity(model.options.values_in_test_name()), kind])

    @property
    def folders_digest(self) -> str | None:
        """A digest of the folders that an untrained model answers from, in place of weights."""
        options = self.model_part.options
        if self.train or self.model_part.code:
            return None
        has_folder = any(map(is_local_path, leaves(options.model_dump())))
        return fingerprint(options.values_in_run_name()) if has_folder else None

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
            train=self._stored_train(self.train) if self.train else None,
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
        part, vocabulary = self.model_part, self.model_task.vocabulary
        with torch.random.fork_rng([]), self.beside_its_data():
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            with part.own_code():
                model: Model[Any] = part.kind(self._pinned_options(), vocabulary)
            if self.train:
                fill_lazy_layers(model, self.model_task, self.train)
            if isinstance(model, Predictor):
                model.check_task(self.task.objective)
                self.task.check_reading_ahead()
                if model.shots_wanted:
                    with located("shots"):
                        model.shots = self.task.sample("train", model.shots_wanted, seed)
        return model


def mixed_labels(train: TrainSettings) -> list[str]:
    """Name each task of `train.mix`: by its label or its name, with a number if that is taken."""
    names = [entry.label or shown(entry.name).rpartition(":")[2] for entry in train.mix]
    return [
        f"{n} #{names[:at].count(n) + 1}" if n in names[:at] else n for at, n in enumerate(names)
    ]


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
