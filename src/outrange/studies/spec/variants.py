"""Turns [[eval.variants]] into rows of their own, which test trained runs in another way."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from outrange.core.errors import InputError, located, unknown
from outrange.core.examples import Example
from outrange.core.options import Derived
from outrange.core.randomness import derive_rng
from outrange.models.base import Model, count_parameters
from outrange.readers.tables import read_rows, split_line
from outrange.readers.text import read_text
from outrange.runs.components import Component
from outrange.runs.run import EvalOnInputs, EvalSettings, EvalVariant, Run
from outrange.runs.setups import Setup
from outrange.runs.sizes import LARGE_MODEL, outline
from outrange.studies.spec.groups import Group, Trial
from outrange.studies.spec.labels import Label
from outrange.studies.spec.study_file import Table
from outrange.tasks.base import Task
from outrange.tasks.ladder import has_ladder, longest_length
from outrange.usercode import faults_as_input_errors

MAX_BYTES, MAX_INPUTS = 2**28, 100_000
EXAMPLES_PLACED = 32
_NEEDS_TRAINING = "A variant uses the trained weights, so give that its own [[{}]] table."


@dataclass(frozen=True)
class VariantRow:
    """One variant of one group. It has that group's runs, and tests of its own."""

    number: int
    """The place of the trained group among the study's."""
    variant: EvalVariant
    group: Group
    """The row as it is checked and shown, with the changed options and its own labels."""

    def run_of(self, trained: Run) -> Run:
        setup, label = _changed(trained.setup, self.variant), self.group.label
        own = {"label": f"{label}, seed {trained.seed}", "setup": setup, "eval": self.group.eval}
        changes: dict[str, Any] = {**own, "trained_as": trained.setup}
        return replace(trained, **changes)


def variant_rows(groups: Sequence[Group]) -> list[VariantRow]:
    """Give a row for each variant of each group that it reaches, or refuse the variant."""
    rows, taken = [], {(group.task_label, group.model_label) for group in groups}
    for variant in _listed(groups):
        with located(f"the variant {variant.label!r}"):
            for number in _reached(variant, groups):
                with located(groups[number].label), faults_as_input_errors():
                    row = VariantRow(number, variant, _as_group(groups[number], variant))
                if (labels := (row.group.task_label, row.group.model_label)) in taken:
                    raise InputError(f"two rows are called {row.group.label!r}. Change its label.")
                taken.add(labels)
                rows.append(row)
    return rows


def _listed(groups: Sequence[Group]) -> Iterator[EvalVariant]:
    every = [variant for group in groups for variant in group.eval.variants]
    return (variant for place, variant in enumerate(every) if variant not in every[:place])


def _reached(variant: EvalVariant, groups: Sequence[Group]) -> list[int]:
    """Find the groups that `only_for` allows, and that have all the options which it changes."""
    found = {n: group for n, group in enumerate(groups) if variant in group.eval.variants}
    known = dict.fromkeys(n for g in found.values() for n in (*g.model.names, *g.task.names))
    if stray := [name for name in variant.only_for if name not in known]:
        raise InputError(f"only_for: {unknown('model or task', stray[0], known)}")
    for role in "model", "task":
        named = {n: g for n, g in found.items() if {*variant.only_for} & {*getattr(g, role).names}}
        found = named or found
    for role in "model", "task":
        for key in getattr(variant, role):
            parts = {n: getattr(g.trials[0].setup, f"{role}_part") for n, g in found.items()}
            keys = {n: type(part.options).model_fields for n, part in parts.items()}
            if not (found := {n: group for n, group in found.items() if key in keys[n]}):
                options = dict.fromkeys(name for own in keys.values() for name in own)
                raise InputError(unknown(f"{role} option", key, options))
    return list(found)


def _as_group(trained: Group, variant: EvalVariant) -> Group:
    setups = [_changed(trial.setup, variant) for trial in trained.trials]
    before, after = trained.trials[0].setup, setups[0]
    if after.task.vocabulary.symbols != before.task.vocabulary.symbols:
        raise InputError(f"it changes the task's vocabulary. {_NEEDS_TRAINING.format('tasks')}")
    if variant.model and before.train:
        _check_same_weights(before, after)
    if variant.task:
        _check_same_range(before.task, after.task, trained.eval)
    group = replace(trained, trials=(Trial({}, after),))
    if variant.model:
        group = replace(group, model=_labeled(trained.model, variant), grid={})
    if variant.task or variant.inputs:
        group = replace(group, task=_labeled(trained.task, variant))
    if variant.inputs:
        inputs = _read_inputs(Path(variant.inputs), after.task)
        group = replace(group, eval=EvalOnInputs(**dict(trained.eval), inputs=inputs))
    return group


def _labeled(label: Label, variant: EvalVariant) -> Label:
    text, title = (
        f"{name[:-1]}, {variant.label})" if name.endswith(")") else f"{name} ({variant.label})"
        for name in (label.text, label.title)
    )
    return Label(text, title, tuple(dict.fromkeys([text, title, variant.label])), label.values)


def _changed(setup: Setup, variant: EvalVariant) -> Setup:
    # What a task has derived from its options, such as its files' digests, is derived again.
    fields = type(setup.task_part.options).model_fields.items()
    anew = {key: field.default for key, field in fields if Derived in field.metadata}
    task = _with(setup.task_part, variant.task and anew | variant.task)
    changed = replace(setup, task_part=task, model_part=_with(setup.model_part, variant.model))
    if not variant.task:
        vars(changed)["task"] = setup.task  # it may have read a large file
    return changed


def _with(part: Component, changes: Table) -> Component:
    if not changes:
        return part
    own = dict(part.options).get("mixer_options")
    if isinstance(own, dict) and isinstance(new := changes.get("mixer_options"), dict):
        changes = changes | {"mixer_options": own | new}
    try:
        changed = part.with_options(changes)
    except InputError as error:
        raise InputError(f"{error} Or keep the variant from it with only_for.") from error
    if changed.options.references() != part.options.references():
        raise InputError(f"it names other code. {_NEEDS_TRAINING.format(part.role + 's')}")
    return changed


def _check_same_weights(before: Setup, after: Setup) -> None:
    """Refuse options that the stored weights would not fit, or would undo when they are loaded."""
    mend = _NEEDS_TRAINING.format("models")
    old, new = _tensors(model := outline(before)), _tensors(outline(after))
    for name in old | new:
        was, now = (list(own[name].shape) if name in own else "nothing" for own in (old, new))
        if was != now:
            raise InputError(f"it changes the weights' shapes: {name} from {was} to {now}. {mend}")
    if count_parameters(model) < LARGE_MODEL:
        old, again, new = (_tensors(setup.new_model(0)) for setup in (before, before, after))
        for name in old:
            if torch.equal(old[name], again[name]) and not torch.equal(old[name], new[name]):
                raise InputError(
                    f"it acts through {name}, which the stored weights would overwrite. {mend}"
                )


def _tensors(model: Model[Any]) -> dict[str, torch.Tensor]:
    return {name: it for name, it in model.state_dict().items() if isinstance(it, torch.Tensor)}


def _check_same_range(before: Task[Any], after: Task[Any], tests: EvalSettings) -> None:
    """Refuse options under which the splits would misstate what the model was trained on."""
    is_moved = list(before.cells("id")) != list(after.cells("id"))
    if has_ladder(before) and has_ladder(after) and not before.cells("id"):
        is_moved = longest_length(before, "id") != longest_length(after, "id")
    if is_moved:
        raise InputError(
            "it moves the training range, so id would not be what the model was trained on. "
            "Change the outside splits in its place."
        )
    for split in tests.counts(after).keys() - {"id"}:
        drawn = after.draw(split, EXAMPLES_PLACED, derive_rng(0, "variant"))
        if 2 * sum(_is_in_range(before, example) for example in drawn) > len(drawn):
            raise InputError(
                f"its split {split} lies in the range that the model was trained on, so it would "
                "show nothing of the outside. Move that split."
            )


def _is_in_range(task: Task[Any], example: Example) -> bool:
    with suppress(ValueError, LookupError):  # it is no input of this task
        return task.split_of(task.solve(example.input)) == "id"
    return False


def _read_inputs(path: Path, task: Task[Any]) -> dict[str, tuple[str, ...]]:
    """Sort a file's distinct inputs into the splits whose ranges hold them."""
    if not 0 < len(rows := _input_rows(path)) <= MAX_INPUTS:
        raise InputError(
            f"{path} has {len(rows):,} inputs. Give 1 to {MAX_INPUTS:,}: in a .txt with one on "
            "each line, or in a table with the columns input and target."
        )
    found: dict[str, dict[str, str]] = {}
    for place, text in rows:
        with located(f"{path}, {place}"):
            if not isinstance(text, str):
                raise InputError("it has no input. Give one as text, in the column input.")
            example = task.solve(text)
            if not example.target or (split := task.split_of(example)) is None:
                raise InputError(
                    f"the input lies in no split ({dict(example.coordinates)}). "
                    "Widen the outside splits in the variant's task table."
                )
        found.setdefault(split, {}).setdefault(example.input, text)
    return {split: tuple(texts.values()) for split, texts in found.items()}


def _input_rows(path: Path) -> list[tuple[str, object]]:
    """Give each input with its place in the file."""
    suffix = path.suffix.lower()
    if suffix in ("", ".txt", ".csv", ".tsv"):
        lines = enumerate(map(str.strip, read_text(path, MAX_BYTES).splitlines()), 1)
        rows: list[tuple[str, object]] = [(f"line {n}", line) for n, line in lines if line]
        if rows and rows[0][1] == "input":  # a table of one column
            return [(place, split_line(str(line), "\t")[0]) for place, line in rows[1:]]
        if suffix in ("", ".txt"):
            return rows
    table = read_rows(path, ["input", "target"], MAX_BYTES)
    return [(row.place, row.cells.get("input")) for row in table]
