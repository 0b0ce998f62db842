"""Narrows results to the tasks, models, splits and metric that a paper shows, and renames them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, TypeVar

from outrange.core.errors import InputError, unknown
from outrange.core.escaping import printable
from outrange.report.featured import labels_for, task_named
from outrange.verdicts.groups import summarize_group
from outrange.verdicts.results import StoredGroup, load_results
from outrange.verdicts.summary import GroupSummary, splits_of

Names = Sequence[str | int] | Mapping[Any, str]
"""What to show, in this order. A mapping also gives each the name to show."""
Metric = str | Mapping[str, str]
Value = TypeVar("Value")


@dataclass(frozen=True)
class Choice:
    """The chosen groups, under their new names. Verdicts still rest on every split."""

    stored: list[StoredGroup]
    groups: list[GroupSummary]
    splits: dict[str, str] = field(default_factory=dict)
    """The name to show for each. Empty for all of them."""
    metrics: dict[str, str] = field(default_factory=dict)
    """One metric, with the name to show if it was given one. Empty for each task's headline."""

    @property
    def metric(self) -> str | None:
        return next(iter(self.metrics), None)

    def of_splits(self, by_split: Mapping[str, Value]) -> dict[str, Value]:
        return {split: by_split[split] for split in self.splits or by_split if split in by_split}


def choose(
    folders: Sequence[str | PathLike[str]],
    tasks: Names | None,
    models: Names | None,
    splits: Names | None,
    metric: Metric | None,
) -> Choice:
    """Read study folders, and keep what is asked for. None stands for everything."""
    every = load_results(folders).groups
    all_tasks = list(dict.fromkeys(group.task.label for group in every))
    all_models = list(dict.fromkeys(group.model for group in every))

    def tasks_for(name: str) -> list[str]:
        return [task_named(label, all_tasks, "tasks:") for label in labels_for([name], every)]

    def models_for(name: str) -> list[str]:
        return [_known("model", label, all_models) for label in labels_for([name], every)]

    task_names = _names("tasks", all_tasks if tasks is None else tasks, tasks_for)
    model_names = _names("models", all_models if models is None else models, models_for)
    by_labels = {(group.task.label, group.model): group for group in every}
    stored = [
        _renamed(by_labels[task, model], task_names[task], model_names[model])
        for task in task_names
        for model in model_names
        if (task, model) in by_labels
    ]
    if not stored:
        raise InputError("none of those models was run on any of those tasks.")
    groups = [summarize_group(group) for group in stored]
    known = splits_of(groups)
    split_names = (
        {} if splits is None else _names("splits", splits, lambda s: [_known("split", s, known)])
    )
    return Choice(stored, groups, split_names, _metrics(metric, groups))


def _names(option: str, asked: Names, labels_of: Callable[[str], list[str]]) -> dict[str, str]:
    if isinstance(asked, str | int) or len(asked) == 0:
        raise InputError(f"{option} is {asked!r}. Give a list of at least one, or leave it out.")
    names = {
        label: printable(str(asked[name])) if isinstance(asked, Mapping) else label
        for name in asked
        for label in labels_of(str(name))
    }
    owners: dict[str, str] = {}
    for label, name in names.items():
        if owners.setdefault(name, label) != label:
            raise InputError(
                f"{option}: {owners[name]!r} and {label!r} would both be named {name!r}. "
                "Give each whole label a name of its own."
            )
    return names


def _known(kind: str, name: str, known: Iterable[str]) -> str:
    if name not in known:
        raise InputError(unknown(kind, name, known))
    return name


def _metrics(asked: Metric | None, groups: Sequence[GroupSummary]) -> dict[str, str]:
    if asked is None:
        return {}
    names = {asked: ""} if isinstance(asked, str) else asked
    if not isinstance(names, Mapping) or len(names) != 1:
        raise InputError(f"metric is {asked!r}. Give one, alone or as {{metric: name to show}}.")
    known = dict.fromkeys(m for g in groups for scores in g.splits.values() for m in scores)
    return {_known("metric", metric, known): printable(name) for metric, name in names.items()}


def _renamed(group: StoredGroup, task: str, model: str) -> StoredGroup:
    group = replace(group, task=group.task.model_copy(update={"label": task}))
    if model == group.model:
        return group
    # A grid's groups make one line, which no single group's name would suit.
    title = group.entry.title + group.origin if group.entry.grid else model
    entry = group.entry.model_copy(update={"model": model, "title": title})
    return replace(group, entry=entry, origin="")
