"""Examples and splits. A new task is one class, and one line in `suites.py`."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located
from outrange.core.examples import Example
from outrange.tasks.base import Task
from outrange.tasks.checks import check_task
from outrange.tasks.suites import SUITES as SUITES
from outrange.usercode import faults_as_input_errors, shown
from outrange.usercode.registry import Registry

TASKS = Registry("task", *chain.from_iterable(SUITES.values()))


def task_class(name: str | type) -> type[Task[Any]]:
    found = TASKS.load(name)
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"{shown(name)} is not a task. Derive it from outrange.TokenTask or Task.")
    return found


def make_task(
    name: str | type, options: Mapping[str, Any] | None = None, base: Path | None = None
) -> Task[Any]:
    """Make a task, to draw its examples or to solve an input. A user's own task is checked.

    Args:
        name: A built-in task's name, `my_file.py:Name`, or a task's class.
        options: The task's options, as in a study's `[[tasks]]` table.
        base: The folder at which relative paths in `options` start.
    """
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
    """Draw the first examples of a split: the same ones that a run with this seed gets.

    Args:
        task: A built-in task's name, `my_file.py:Name`, or a task's class.
        split: `train`, `val`, `id`, or one of the task's outside splits.
        n: How many examples to draw.
        seed: The run's seed.
        options: The task's options, as in a study's `[[tasks]]` table.
    """
    return make_task(task, options).sample(split, n, seed)
