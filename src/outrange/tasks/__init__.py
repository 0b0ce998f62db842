"""Examples and splits. A new task is one file and one line in its suite's `__init__.py`."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located
from outrange.core.examples import Example
from outrange.tasks import file, formal, length, numeric, periodic, recall
from outrange.tasks.base import Task
from outrange.tasks.checks import check_task
from outrange.usercode import faults_as_input_errors, shown
from outrange.usercode.registry import Registry

SUITES = {
    "periodic": periodic.ENTRIES,
    "length": length.ENTRIES,
    "formal": formal.ENTRIES,
    "recall": recall.ENTRIES,
    "numeric": numeric.ENTRIES,
    "file": file.ENTRIES,
}
TASKS = Registry("task", *chain.from_iterable(SUITES.values()))


def task_class(name: str | type) -> type[Task[Any]]:
    found = TASKS.load(name)
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"{shown(name)} is not a task. Derive it from outrange.TokenTask or Task.")
    return found


def make_task(
    name: str | type, options: Mapping[str, Any] | None = None, base: Path | None = None
) -> Task[Any]:
    """The task of this name. Paths to a user's files in `options` start at `base`."""
    kind = task_class(name)
    with located(f"task {shown(name)}"), faults_as_input_errors():
        task = kind(kind.options_class.parse(options or {}, base))
    check_task(task)
    return task


def sample(
    task: str | type,
    split: str = "train",
    n: int = 10,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
) -> list[Example]:
    """The first `n` examples of a split: the same ones that a run with this seed gets."""
    return make_task(task, options).sample(split, n, seed)
