"""Labels for tasks and models: the user's words or the name, then what tells namesakes apart."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from outrange.core.credentials import without_credentials
from outrange.core.options import Derived, Options
from outrange.core.references import OBJECT, is_local_path, leaves, map_leaves, shown
from outrange.runs.components import Component
from outrange.runs.setups import Setup
from outrange.store.folders import fingerprint
from outrange.studies.spec.study_file import Table
from outrange.usercode.code import is_code
from outrange.usercode.registry import name_of

MEMBER = "member of its table"
"""The key of a task's own label, where one table stands for several tasks."""
# With no more differences than this, every label shows them all, defaults too.
MAX_SHOWN_IN_FULL = 2


@dataclass(frozen=True)
class Label:
    text: str
    title: str
    """The text without its options."""
    names: tuple[str, ...]
    """All that it may be called in --detail or in [[published]]."""
    values: Mapping[str, str]
    """Every option, as the text would spell it."""


@dataclass(frozen=True)
class Variant:
    name: str
    """As it was written, or the reference to an object."""
    label: str
    """The user's own words, or empty."""
    member: str
    values: Mapping[str, Any]
    defaults: Mapping[str, Any]

    @cached_property
    def key(self) -> str:
        return fingerprint([self.name, self.label, self.member, self.values])


class Speller:
    """Shows a class by its name and a path by its end, with as much more as tells them apart."""

    def __init__(self, written: Any, base: Path) -> None:
        self._base = base
        self._namesakes: dict[str, list[str]] = defaultdict(list)
        for value in leaves(written):
            if isinstance(value, str | Path) and "/" in str(value):  # options make it absolute
                self._spell(os.path.normpath(base / value))
            self._spell(value)

    def __call__(self, value: Any) -> Any:
        return map_leaves(self._spell, without_credentials(value))

    def _spell(self, value: Any) -> Any:
        value = name_of(value, self._base) if is_code(value) else value
        if not (is_local_path(value) or (isinstance(value, str) and OBJECT.fullmatch(value))):
            return shown(value)
        if str(value) not in (same := self._namesakes[shown(value)]):
            same.append(str(value))
        if not is_local_path(value):
            return f"{shown(value)} #{same.index(value) + 1}" if same.index(value) else shown(value)
        parts, others = self._shareable_parts(Path(value)), [Path(other).parts for other in same]
        ends = (parts[-count:] for count in range(1, len(parts) + 1))
        unique = (end for end in ends if sum(other[-len(end) :] == end for other in others) == 1)
        return "/".join(next(unique, parts))

    def _shareable_parts(self, path: Path) -> tuple[str, ...]:
        """Those below the study's folder and the home folder, whose name is the user's."""
        private = self._base.absolute(), Path.home()
        start = next((folder for folder in path.parents if folder in private), path.anchor)
        return path.relative_to(start).parts


def variant_of(entry: Table, part: Component, settings: Options | None) -> Variant:
    values, defaults = {}, {}
    for table in filter(None, [part.options, settings]):
        for key, value in without_credentials(table.model_dump(mode="json")).items():
            field = type(table).model_fields[key]
            if Derived in field.metadata and key not in entry:
                continue
            # An option may share a setting's name.
            name = f"settings.{key}" if key in values else key
            values[name] = value
            if getattr(table, key) == field.default:
                defaults[name] = value
    name = entry["name"] if isinstance(entry["name"], str) else part.name
    return Variant(name, str(entry.get("label", "")), entry.get(MEMBER, ""), values, defaults)


def model_variant(
    entry: Table, trials: Sequence[Setup], shared_train: Table, gridded_train: Table
) -> Variant:
    """The last two are the study's [train], before and after the grid has set its keys."""
    models = [variant_of(entry, setup.model_part, setup.train) for setup in trials]
    # A tuned value is a result, not part of what the model is.
    values = {
        key: value if all(other.values.get(key) == value for other in models) else "tuned"
        for key, value in models[0].values.items()
    }
    own = trials[0].model_part.kind.train_defaults
    defaults = {**models[0].defaults, **own, **shared_train}
    # A model's own curriculum is fitted to each task, and it is still one model.
    chosen = {*gridded_train, *entry.get("train", {})}
    values |= {k: own[k] for k in own.keys() - chosen if "curriculum" in k and values[k] != "tuned"}
    return replace(models[0], values=values, defaults=defaults)


def _mixes_in_short(same: Sequence[Variant], spell: Speller) -> list[Variant]:
    """Spell each `train.mix` by its tasks' names, and by whatever else tells two mixes apart."""
    mixes = [mix if isinstance(mix := one.values.get("mix"), list) else [] for one in same]
    if not (entries := [entry | entry["options"] for mix in mixes for entry in mix]):
        return list(same)

    def short(written: Table) -> str:
        entry = written | written["options"]
        rivals = [e for e in entries if (e["name"], e["label"]) == (entry["name"], entry["label"])]
        keys = [k for k in entry if k != "options" and any(e.get(k) != entry[k] for e in rivals)]
        name = entry["label"] or spell(entry["name"]).rpartition(":")[2]
        return " ".join([name, *(f"{key}={_text(spell(entry[key]))}" for key in keys)])

    texts = ["+".join(map(short, mix)) or "none" for mix in mixes]
    return [
        replace(one, values={**one.values, "mix": text}, defaults={**one.defaults, "mix": "none"})
        if isinstance(one.values.get("mix"), list)
        else one
        for one, text in zip(same, texts, strict=True)
    ]


def label_variants(variants: Sequence[Variant], spell: Speller) -> list[Label]:
    namesakes: dict[tuple[str, str, str], dict[str, Variant]] = defaultdict(dict)
    owners: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for variant in variants:
        namesakes[variant.name, variant.label, variant.member][variant.key] = variant
        owners[variant.label or spell(variant.name)].add((variant.name, variant.label))
    labels: dict[str, Label] = {}
    taken: Counter[str] = Counter()
    for same in (list(same.values()) for same in namesakes.values()):
        keys = [
            k for k in same[0].values if any(v.values.get(k) != same[0].values[k] for v in same)
        ]
        for variant, short in zip(same, _mixes_in_short(same, spell), strict=True):
            label = _label(short, keys, spell, is_shared=len(owners[variant.label]) > 1)
            taken[label.text] += 1
            if (number := taken[label.text]) > 1:
                label = replace(label, text=f"{label.text} #{number}")
            labels[variant.key] = label
    return [labels[variant.key] for variant in variants]


def _label(variant: Variant, keys: list[str], spell: Speller, is_shared: bool) -> Label:
    """A label that models of different names share stands after each name."""
    if len(keys) > MAX_SHOWN_IN_FULL:
        keys = [key for key in keys if variant.values.get(key) != variant.defaults.get(key)]
    name, values = spell(variant.name), {k: _text(spell(v)) for k, v in variant.values.items()}
    options = [f"{key}={values[key]}" for key in keys if key in values]
    start = [name, variant.label] if is_shared or not variant.label else [variant.label]
    text, title = _joined(*start, variant.member, *options), _joined(*start, variant.member)
    after_name = _joined(name, variant.label, variant.member, *options)
    names = filter(None, [text, title, variant.label, name, after_name])
    return Label(text, title, tuple(dict.fromkeys(names)), values)


def _joined(first: str, *rest: str) -> str:
    return f"{first} ({', '.join(filter(None, rest))})" if any(rest) else first


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
