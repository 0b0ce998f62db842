"""A task's or a model's class, with checked options and the user's code that they name."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel

from outrange.core.credentials import without_credentials
from outrange.core.errors import InputError, located
from outrange.core.examples import Prediction, Vocabulary
from outrange.core.options import Options, revision_of
from outrange.core.randomness import derive_rng
from outrange.core.references import hide, is_local_path, is_reference, leaves, map_leaves, shown
from outrange.models import MODELS
from outrange.models.base import Model, TokenModel
from outrange.store.records import ComponentConfig
from outrange.tasks import task_class
from outrange.usercode.code import Code, is_code
from outrange.usercode.loading import once, pinned, read_code, reading_once
from outrange.usercode.registry import name_of
from outrange.usercode.storing import NamedCode

TRIED_EXAMPLES = 8


def model_class(name: str) -> type[Model[Any]]:
    found = MODELS.load(name)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(
            f"{shown(name)} is not a model. "
            "Derive it from outrange.TokenModel, Regressor or Predictor."
        )
    return found


def component_class(role: str, name: str) -> Any:
    return task_class(name) if role == "task" else model_class(name)


def without_paths(values: Any) -> Any:
    return map_leaves(lambda value: hide(value) if is_local_path(value) else value, values)


@dataclass(frozen=True)
class Component:
    role: str
    name: str
    kind: Any = field(compare=False)
    options: Options
    code: Mapping[str, NamedCode] = field(compare=False)
    """By reference, as it was when the study was read."""
    written: tuple[Mapping[str, Any], Path | None] = field(compare=False)
    """What its options were parsed from."""
    is_stored: bool = False
    """It comes from a run's folder, so it may load no other code than that."""
    keeps_released_name: bool = False
    """Earlier releases let the credentials among its options name its runs."""
    given: frozenset[str] = field(default=frozenset(), compare=False)
    """The options that were set, which `written` no longer tells once one has been changed."""

    @classmethod
    def resolve(cls, role: str, name: object, options: Mapping[str, Any], base: Path) -> Self:
        anchored, values = name_of(name, base), map_leaves(_plain, options)
        spelled = repr(map_leaves(lambda value: id(value) if is_code(value) else value, values))
        with reading_once():
            return once((role, anchored, spelled), lambda: cls._read(role, anchored, values, base))

    @classmethod
    def _read(cls, role: str, name: str, values: dict[str, Any], base: Path) -> Self:
        found = {name: read_code(name)} if is_reference(name) else {}
        kind = component_class(role, name)
        with located(f"{role} {shown(name)}"):
            options = kind.options_class.parse(values, base)
            values |= options.values_read_from_files()
            for key, references in options.references().items():
                values[key] = getattr(options, key)
                found = {reference: read_code(reference) for reference in references} | found
        if namespaces := [code.namespace for code in found.values() if code.namespace]:
            with pinned(lambda reference: found.get(reference) or read_code(reference)):
                _try_out(role, kind, options)
            for value in leaves(options.model_dump(mode="json")):
                namespaces[0].data.note_named(value, Path.cwd())
                for namespace in namespaces:
                    namespace.data.note_given(value, base)
        code = {reference: NamedCode.of(code) for reference, code in found.items()}
        return cls(role, name, kind, options, code, (values, base), given=frozenset(values))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker takes the classes from its own copy of the code."""
        return _received, (self.role, self.name, self.code, self.written, self.keeps_released_name)

    @property
    def is_built_in(self) -> bool:
        return not self.code and self.kind.__module__.startswith("outrange.")

    @property
    def revision(self) -> int:
        return revision_of(self.kind, self.options.revised_parts())

    def own_code(self) -> AbstractContextManager[None]:
        """Inside, its references load as they were read."""
        return pinned(self._find)

    def _find(self, reference: str) -> Code:
        if reference in self.code:
            return self.code[reference].code
        if self.is_stored:
            raise InputError(f"the run does not hold the code {shown(reference)}.")
        return read_code(reference)

    def with_option(self, key: str, value: object) -> Self:
        return self.with_options({key: value})

    def with_options(self, changes: Mapping[str, Any]) -> Self:
        values, base = map_leaves(_plain, {**dict(self.options), **changes}), self.written[1]
        with self.own_code():
            options = type(self.options).parse(values, base)
        written = values | options.values_read_from_files(), base
        return replace(self, options=options, written=written, given=self.given.union(changes))

    def as_released(self, digest: Callable[[NamedCode], str]) -> Self:
        """Named as by an earlier release, which took this digest of the user's code."""
        code = {ref: replace(named, named_by=digest(named)) for ref, named in self.code.items()}
        return replace(self, code=code, keeps_released_name=True)

    def identity(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With a user's code known by its content, not by where it lies."""
        by_content = {
            ref: f"{named.named_by}:{named.code.name}" for ref, named in self.code.items()
        }
        values = values if self.keeps_released_name else without_credentials(values)
        return self._config(values, by_content).model_dump()

    def stored(self) -> ComponentConfig:
        """With a user's files replaced by their copies in the run, and no path or credential."""
        copies = {reference: named.stored_reference for reference, named in self.code.items()}
        config = self._config(without_credentials(self.options.model_dump(mode="json")), copies)
        return config.model_copy(update={"options": without_paths(config.options)})

    def _config(self, values: Mapping[str, Any], renamed: Mapping[str, str]) -> ComponentConfig:
        name, options = map_leaves(lambda value: renamed.get(value, value), [self.name, values])
        return ComponentConfig(name=name, revision=self.revision, options=options)


def _received(
    role: str,
    name: str,
    code: Mapping[str, NamedCode],
    written: tuple[Any, Path | None],
    keeps_released_name: bool,
) -> Component:
    with pinned(
        lambda reference: code[reference].code if reference in code else read_code(reference)
    ):
        kind = component_class(role, name)
        options = kind.options_class.parse(*written)
    return Component(role, name, kind, options, code, written, False, keeps_released_name)


def _plain(value: Any) -> Any:
    """The user's own enum is another class in the copy of their code that a study runs."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return value.value if isinstance(value, Enum) else value


def _try_out(role: str, kind: Any, options: Options) -> None:
    """So that it reads its data before its runs are named. The checks will find its faults."""
    with suppress(Exception, SystemExit), torch.random.fork_rng([]), torch.no_grad():
        if role == "model":
            model = kind(options, Vocabulary(tuple("0123456789"))).eval()
            if isinstance(model, TokenModel):
                model.logits_of(range(8), prompt_end=4)
            return
        task = kind(options)
        for split in task.splits:
            with suppress(Exception):
                task.check_split(split)
                examples = task.draw(split, TRIED_EXAMPLES, derive_rng(0, "trying out"))
                task.score(examples[0], Prediction(examples[0].target, examples[0].target))
                task.baselines(examples)
