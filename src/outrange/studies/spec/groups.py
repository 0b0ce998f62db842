"""Expands a study into groups: one task and one model each, to be run on every seed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from outrange.core.errors import InputError, located, unknown
from outrange.engine.curriculum import fitted_to
from outrange.engine.settings import MixedTask, TrainSettings
from outrange.runs.components import Component, model_class
from outrange.runs.run import EvalSettings
from outrange.runs.setups import Setup
from outrange.runs.start_marks import with_start_mark
from outrange.studies.spec.labels import (
    MEMBER,
    Label,
    Speller,
    Variant,
    label_variants,
    model_variant,
    variant_of,
)
from outrange.studies.spec.matching import Matcher
from outrange.studies.spec.study_file import NOT_OPTIONS, Study, Table, assign, flatten, reach
from outrange.tasks import task_class
from outrange.usercode import faults_as_input_errors, shown
from outrange.usercode.loading import read_code, reading_once
from outrange.usercode.registry import name_of
from outrange.usercode.storing import NamedCode
from outrange.verdicts.thresholds import Thresholds

MAX_RUNS = 100_000
# Fixed, so that adding or reordering seeds repeats no trial.
TUNING_SEED = 0


@dataclass(frozen=True)
class Trial:
    """One way to train a group's model, of those that [tune] compares."""

    values: Mapping[str, Any]
    """Its values from [tune]."""
    setup: Setup
    unmarked: Setup | None = None
    """The setup as it was written, where the study has added `mark_start`."""

    @property
    def run_name(self) -> str:
        return self.setup.run_name(TUNING_SEED)

    def changed(self, **settings: float) -> "Trial":
        """Give it with other keys of [train]. Each is made once, since naming a run takes time."""
        if (key := tuple(settings.items())) not in self._changed:
            self._changed[key] = Trial(self.values, self.setup.trained_with(**settings))
        return self._changed[key]

    @cached_property
    def _changed(self) -> dict[object, "Trial"]:
        return {}


@dataclass(frozen=True)
class Group:
    """One model on one task. Its best trial is run on every seed."""

    task: Label
    model: Label
    eval: EvalSettings
    trials: tuple[Trial, ...]
    """More than one where the study tunes."""
    grid: Mapping[str, Any]
    """The grid's values that reach this model, by the last part of their keys."""
    thresholds: Thresholds
    """Those of its study. `val` is held to the one for fitting as well."""

    @property
    def task_label(self) -> str:
        return self.task.text

    @property
    def model_label(self) -> str:
        return self.model.text

    @property
    def label(self) -> str:
        return f"{self.model_label} on {self.task_label}"

    @property
    def facts(self) -> dict[str, Any]:
        """The task's `facts`, if it has any: JSON values that are stored for the report."""
        return dict(self.trials[0].setup.task.facts)

    @property
    def competing(self) -> tuple[Trial, ...]:
        return self.trials if len(self.trials) > 1 else ()

    @property
    def doubles(self) -> bool:
        return self.trials[0].setup.doubles


@reading_once()
def expand(study: Study, base: Path) -> list[Group]:
    """Give a study's groups, with their labels. Its paths start at `base`."""
    grid, tune = _axes("grid", study.grid), _axes("tune", study.tune)
    _check_axes(study, grid, tune, base)
    grid = grid | _without_and_with_mix(study, [*grid, *tune], base)
    _check_run_count(study, grid, tune)
    with located("[verdict]"):
        thresholds = Thresholds.parse(study.verdict)

    # A key that reaches only some models makes the others come up again and again.
    found: dict[str, _Found] = {}
    matcher, spell = Matcher(), Speller([study.tasks, study.models, grid, tune], base)
    for chosen, written in _points(study, grid, base):
        point = _with_members(written, base)
        _check_run_count(point, grid, tune)
        tunings = list(_points(point, tune, base))
        for t, m in _pair_up(point):
            entry, trials = point.models[m], _trials(tunings, t, m, base, matcher)
            own = {key.rpartition(".")[2]: chosen[key] for key in _own(chosen, written, m, base)}
            setups, tests = [trial.setup for trial in trials], _eval(point, t, base)
            task = variant_of(point.tasks[t], setups[0].task_part, tests)
            model = model_variant(entry, setups, study.train, point.train)
            found.setdefault(task.key + model.key, _Found((t, m), task, model, tests, trials, own))

    rows = sorted(found.values(), key=lambda row: row.place)
    rows = _one_model_across_tasks(rows) if study.match_parameters else rows
    tasks = label_variants([row.task for row in rows], spell)
    models = label_variants([row.model for row in rows], spell)
    groups = [
        Group(task, model, row.eval, _settled(row.trials, spell), spell(row.grid), thresholds)
        for row, task, model in zip(rows, tasks, models, strict=True)
    ]
    _check_equal_trials(groups)
    return groups


class _Found(NamedTuple):
    """A group before it has its labels, which depend on the others."""

    place: tuple[int, int]
    task: Variant
    model: Variant
    eval: EvalSettings
    trials: tuple[Trial, ...]
    grid: Table


def _without_and_with_mix(study: Study, axes: Sequence[str], base: Path) -> dict[str, list[Any]]:
    """Give the axis that pairs each model with itself without a shared `train.mix`."""
    varied = {key for axis in axes for *_, key in reach(study, axis, base)}
    is_chosen = "train.mix" in varied or any("mix" in m.get("train", {}) for m in study.models)
    return {"train.mix": [[], mix]} if (mix := study.train.get("mix")) and not is_chosen else {}


def _one_model_across_tasks(rows: Sequence[_Found]) -> list[_Found]:
    """Keep a model one model, though its matched width follows each task's vocabulary."""
    hidden = [
        replace(row.model, values={**row.model.values, option: "matched"})
        if (option := row.trials[0].setup.model_part.kind.size_option)
        else row.model
        for row in rows
    ]
    alike: dict[tuple[int, str], list[_Found]] = defaultdict(list)
    for row, model in zip(rows, hidden, strict=True):
        alike[row.place[1], model.key].append(row)
    # Two on one task are two models, which only that width tells apart.
    one_model = {
        key
        for key, same in alike.items()
        if len({row.task.key for row in same}) == len(same)
        and len({row.model.key for row in same}) > 1
    }
    return [
        row._replace(model=model) if (row.place[1], model.key) in one_model else row
        for row, model in zip(rows, hidden, strict=True)
    ]


def _settled(trials: Sequence[Trial], spell: Speller) -> tuple[Trial, ...]:
    """Add the start mark. It comes after the labels, since it differs from task to task."""
    setups = [with_start_mark(trial.setup) for trial in trials]
    return tuple(
        Trial(spell(trial.values), setup, None if setup is trial.setup else trial.setup)
        for trial, setup in zip(trials, setups, strict=True)
    )


def _check_run_count(study: Study, grid: Table, tune: Table) -> None:
    sizes = [len(values) for values in (study.tasks, study.models, *grid.values(), *tune.values())]
    if (runs := math.prod(sizes) * len(study.seeds)) > MAX_RUNS:
        raise InputError(f"it has {runs:,} runs, past the limit of {MAX_RUNS:,}. Split the study.")


def _with_members(study: Study, base: Path) -> Study:
    """The study with one [[tasks]] table for each task."""
    tasks = [member for entry in study.tasks for member in _members(entry, base)]
    return study.model_copy(update={"tasks": tasks})


def _members(entry: Table, base: Path) -> list[Table]:
    written = _options("tasks", entry)
    task = Component.resolve("task", entry["name"], written, base)
    with located(f"task {shown(entry['name'])}"), faults_as_input_errors():
        members = task.kind.members(task.options)
    kept = {key: value for key, value in entry.items() if key not in written}
    return [
        {**kept, **options.model_dump(mode="json"), MEMBER: label}
        for label, options in members.items()
    ] or [entry]


def _axes(table: str, written: Table) -> dict[str, list[Any]]:
    axes = dict(flatten(written))
    allowed = ("train", "model", "task", "eval") if table == "grid" else ("train", "model")
    for key, values in axes.items():
        if not key.startswith(allowed):
            raise InputError(f"[{table}] cannot vary {key}. Its keys begin with {allowed}.")
        if not (isinstance(values, list) and values):
            raise InputError(f"[{table}] {key} needs a list of values, as in {key} = [1, 2].")
    return axes


def _check_axes(study: Study, grid: Table, tune: Table, base: Path) -> None:
    taken: dict[tuple[str, int, str], str] = {}
    for table, axes in ("grid", grid), ("tune", tune):
        for key in axes:
            for place in reach(study, key, base):
                if study.match_parameters and _is_matched(study, *place, base):
                    raise InputError(f"[{table}] {key} and match_parameters overlap. Remove one.")
                if place[2] in ("name", "label"):
                    raise InputError(f"[{table}] cannot vary {key}. Add a [[{place[0]}]] for each.")
                if taken.setdefault(place, f"[{table}] {key}") != f"[{table}] {key}":
                    raise InputError(f"{taken[place]} and [{table}] {key} overlap. Remove one.")


def _is_matched(study: Study, kind: str, number: int, key: str, base: Path) -> bool:
    if kind != "models" or (number == 0 and study.match_parameters is True):
        return False
    return key == model_class(name_of(study.models[number]["name"], base)).size_option


def _points(study: Study, axes: dict[str, list[Any]], base: Path) -> Iterator[tuple[Table, Study]]:
    for values in product(*axes.values()):
        point, chosen = study, dict(zip(axes, values, strict=True))
        for key, value in chosen.items():
            point = assign(point, key, value, base)
        yield chosen, point


def _eval(study: Study, task: int, base: Path) -> EvalSettings:
    with located("[eval]"):
        return EvalSettings.parse(study.eval | study.tasks[task].get("eval", {}), base)


def _own(axes: Table, study: Study, m: int, base: Path) -> list[str]:
    """The keys that reach this model."""
    return [k for k in axes if any(place[:2] == ("models", m) for place in reach(study, k, base))]


def _trials(
    tunings: list[tuple[Table, Study]], t: int, m: int, base: Path, matcher: Matcher
) -> tuple[Trial, ...]:
    own = _own(*tunings[0], m, base)
    trials: dict[str, Trial] = {}
    for values, study in tunings:
        setup = _setup(study, t, m, base)
        if study.match_parameters and setup.train:
            with located("match_parameters"), faults_as_input_errors():
                target: int = study.match_parameters
                if target is True:
                    target = matcher.count(_setup(study, t, 0, base))
                setup = matcher.match(setup, target)
        trial = trials.setdefault(setup.run_name(0), Trial({k: values[k] for k in own}, setup))
        if trial.setup != setup:
            raise InputError("[tune] varies an option that does not change training. Use [grid].")
    budgets = {(it.steps, it.max_steps) for trial in trials.values() if (it := trial.setup.train)}
    if len(budgets) > 1 and any(ceiling for _, ceiling in budgets):
        raise InputError("[tune] varies the steps, which max_steps chooses. Remove one of the two.")
    return tuple(trials.values()) if setup.train else (Trial({}, setup),)


def _check_equal_trials(groups: Sequence[Group]) -> None:
    counts = {len(group.trials) for group in groups if group.trials[0].setup.train}
    if len(counts) > 1:
        raise InputError(
            f"[tune] gives some models {min(counts)} trials and others {max(counts)}. "
            "For a fair comparison, give every model as many."
        )


def _setup(study: Study, t: int, m: int, base: Path) -> Setup:
    task, model = (
        Component.resolve(kind[:-1], entry["name"], _options(kind, entry), base)
        for kind, entry in (("tasks", study.tasks[t]), ("models", study.models[m]))
    )
    if "curriculum" in (defaults := model.kind.train_defaults):
        defaults = fitted_to(Setup(task, model, None).task, defaults)
    with located("[train]"):
        own = study.models[m].get("train", {})
        values = {**defaults, **study.train, **own}
        with located("mix"):
            mixed = _mixed_in(values.get("mix", []), base)
        train = TrainSettings.parse(values | {"mix": [entry for entry, _ in mixed]}, base)
        code = NamedCode.of(read_code(train.optimizer)) if train.has_own_optimizer else None
    if not model.kind.objective:
        return Setup(task, model, None)
    return Setup(task, model, train, mixed_parts=tuple(part for _, part in mixed), optimizer=code)


def _mixed_in(written: object, base: Path) -> list[tuple[MixedTask, Component]]:
    """Read the entries of `train.mix`, each of which is written as a [[tasks]] table is."""
    if not isinstance(written, list | tuple):
        raise InputError('it is not a list. Write it as in [{name = "copy", weight = 0.5}].')
    mixed = []
    for entry in (one if isinstance(one, dict) else {"name": one} for one in written):
        if "name" not in entry:
            raise InputError('a task has no name. Add name = "...".')
        own = {key: entry[key] for key in ("label", "weight", "mark") if key in entry}
        options = {key: value for key, value in entry.items() if key not in ("name", *own)}
        if "test_lengths" in task_class(name_of(entry["name"], base)).options_class.model_fields:
            options.setdefault("test_lengths", [])  # it is tested within its own range alone
        part = Component.resolve("task", entry["name"], options, base)
        resolved = {"name": part.name, "options": part.options.model_dump(mode="json")}
        mixed.append((MixedTask.parse(own | resolved), part))
    return mixed


def _options(kind: str, entry: Table) -> Table:
    return {key: value for key, value in entry.items() if key not in (*NOT_OPTIONS[kind], MEMBER)}


def _pair_up(study: Study) -> list[tuple[int, int]]:
    """Pair the numbers of tasks and models: all with all, but for `only_for` and `not_for`."""
    names = [_names(task) for task in study.tasks]
    pairs: list[tuple[int, int]] = []
    for m, model in enumerate(study.models):
        with located(f"model {shown(model.get('label', model['name']))}"):
            pairs += [(t, m) for t in _tasks_of(model, names)]
    if left_out := set(range(len(names))) - {t for t, _ in pairs}:
        task = names[min(left_out)][-1]
        raise InputError(f"no model runs on the task {task!r}. See only_for and not_for.")
    return sorted(pairs)


def _names(task: Table) -> list[str]:
    labels = [str(task[key]) for key in ("label", MEMBER) if key in task]
    written = [task["name"]] if isinstance(task["name"], str) else []
    return [*written, shown(task["name"]), *labels, *([", ".join(labels)] if labels else [])]


def _tasks_of(model: Table, names: list[list[str]]) -> list[int]:
    wanted = _named_in(model, "only_for", names) or range(len(names))
    unwanted = _named_in(model, "not_for", names)
    if not (tasks := [t for t in wanted if t not in unwanted]):
        raise InputError("not_for leaves it no task. Shorten that list, or remove the model.")
    return tasks


def _named_in(model: Table, key: str, names: list[list[str]]) -> list[int]:
    if (wanted := shown(model.get(key))) is None:
        return []
    if not (isinstance(wanted, list) and wanted and all(isinstance(w, str) for w in wanted)):
        raise InputError(f'{key} needs names or labels of tasks, as in {key} = ["copy"].')
    known = dict.fromkeys(name for own in names for name in own)
    for name in wanted:
        if name not in known:
            raise InputError(f"{key}: {unknown('task', name, known)}")
    return [t for t, own in enumerate(names) if set(own) & set(wanted)]
