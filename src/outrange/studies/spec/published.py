"""The [[published]] tables of a study: others' figures, which the report shows beside ours."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from outrange.core.errors import InputError, located, unknown
from outrange.core.examples import Prediction
from outrange.core.metrics import is_share
from outrange.core.options import Options
from outrange.runs.components import Component
from outrange.store.study_record import Published
from outrange.studies.spec.groups import Group
from outrange.studies.spec.study_file import (
    NOT_OPTIONS,
    StudyFile,
    Table,
    built_in_studies,
    flatten,
    load_study,
    read_toml,
)
from outrange.tasks.base import Task
from outrange.verdicts.splits import score_all


class PublishedTable(Options):
    source: str
    """Who published them."""
    task: str | None = None
    """The label or the name of the task that they belong to. By default, every task."""
    metric: str | None = None
    """By default, the task's headline."""
    options: dict[str, Any] | None = None
    """The task's options that they hold for. By default, those that the study was written with."""
    note: str = ""
    """What a reader should know of them, such as the model's size. It is shown beside them."""
    scores: dict[str, dict[str, float]] = {}
    """By model label and split, as in transformer = {id = 0.947}."""

    def is_for(self, group: Group) -> bool:
        return self.task in (None, *group.task.names)


def parse_published(tables: Sequence[Table]) -> list[PublishedTable]:
    with located("[[published]]"):
        return [PublishedTable.parse(table) for table in tables]


def published_by_task(
    file: StudyFile, written: StudyFile, groups: Sequence[Group]
) -> dict[str, list[Published]]:
    """By task label, the figures that hold for it. `written` is the study before any overrides."""
    tables = parse_published(file.study.published)
    # An override can take away the task that a table names, and the table then goes with it.
    is_changed = file.study != written.study
    check_published([t for t in tables if not is_changed or any(map(t.is_for, groups))], groups)
    by_label = {group.task_label: group for group in groups}
    found: dict[str, list[Published]] = {label: [] for label in by_label}
    for raw, table in zip(file.study.published, tables, strict=True):
        origins = _built_in_with(table) or [written if raw in written.study.published else file]
        for label, group in by_label.items():
            with located(f"[[published]] {table.source}"):
                if not (table.is_for(group) and _holds_for(table, group, file, origins)):
                    continue
            metric = table.metric or group.trials[0].setup.task.headline
            found[label].append(
                Published(source=table.source, metric=metric, note=table.note, scores=table.scores)
            )
    return found


def _built_in_with(table: PublishedTable) -> list[StudyFile]:
    """A copy of a built-in study may have been edited, and its figures are still the original's."""
    return [
        load_study(name, size, {})
        for name, document in _built_in_documents().items()
        for own in document.get("published", [])
        if own.get("scores", {}) == table.scores and own["source"] == table.source
        if table.scores or own.get("note") == table.note
        for size in ("small", *document.get("sizes", {}))
    ]


@cache
def _built_in_documents() -> dict[str, Table]:
    return {name: read_toml(path) for name, path in built_in_studies().items()}


def _holds_for(
    table: PublishedTable, group: Group, file: StudyFile, origins: Sequence[StudyFile]
) -> bool:
    task = group.trials[0].setup.task_part
    if table.options is not None:
        stated = task.kind.options_class.parse(task.options.model_dump() | table.options, file.base)
        return not _differences(task.options, stated)
    # A table that stands for several tasks differs from each in the options that select them.
    own = min((_differences(task.options, it) for it in _tasks(file, task)), key=len, default=set())
    free = {"train_examples", *(own - _varied(file))}
    for origin in origins:
        is_named = any(table.task in _names(entry) for entry in origin.study.tasks)
        # Otherwise the table gives a whole label, which says what point of a grid is meant.
        ignored = free if is_named else free | _varied(origin)
        candidates = _tasks(origin, task, table.task if is_named else None)
        if any(_differences(task.options, options) <= ignored for options in candidates):
            return True
    return False


def _names(entry: Table) -> tuple[Any, ...]:
    name, label = entry["name"], entry.get("label")
    return None, name, getattr(name, "__name__", None), label, f"{name} ({label})"


def _tasks(file: StudyFile, like: Component, name: str | None = None) -> Iterator[Options]:
    """The options of each [[tasks]] table that has this name, and the same class as `like`."""
    for entry in file.study.tasks:
        options = {key: value for key, value in entry.items() if key not in NOT_OPTIONS["tasks"]}
        with suppress(InputError):  # an override may have mended it
            found = Component.resolve("task", entry["name"], options, file.base)
            if name in _names(entry) and found.name == like.name:
                yield found.options


def _differences(first: Options, second: Options) -> set[str]:
    theirs = dict(second)
    return {key for key, value in first if theirs.get(key) != value}


def _varied(file: StudyFile) -> set[str]:
    keys = (key for key, _ in flatten(file.study.grid) if key.startswith("task"))
    return {key.rpartition(".")[2] for key in keys}


def check_published(tables: Sequence[PublishedTable], groups: Sequence[Group]) -> None:
    """A misspelled name would leave figures out of the report without a word."""
    by_label = {group.task_label: group for group in groups}
    for table in tables:
        with located(f"[[published]] {table.source}"):
            tasks = [g.trials[0].setup.task for g in by_label.values() if table.is_for(g)]
            if not tasks:
                raise InputError(unknown("task", str(table.task), by_label))
            for task in tasks:
                _check_scores(table, task)


def _check_scores(table: PublishedTable, task: Task[Any]) -> None:
    (example,) = task.sample("val", 1, 0)
    metrics = score_all(task, [example], [Prediction(example.target, example.target)]).means
    if (metric := table.metric or task.headline) not in metrics:
        raise InputError(unknown("metric", metric, metrics))
    splits = list(task.splits)
    if task.paper_score and task.paper_score.metric == metric:
        splits.append(task.paper_score.name)
    for model, scores in table.scores.items():
        for split, score in scores.items():
            if split not in splits:
                raise InputError(f"{model}: {unknown('split', split, splits)}")
            if is_share(metric) and not 0 <= score <= 1:
                raise InputError(
                    f"{model} has {score:g} on {split}. Write a share from 0 to 1, as in 0.947."
                )
