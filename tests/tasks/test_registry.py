"""What holds for every registered task: its listing, its worked example and its row in the docs."""

import subprocess
import sys

import pytest
from task_table import PAGE, with_current_table, worked_examples

import outrange
from outrange.tasks import SUITES, TASKS, task_class

PRIMES = [n for n in range(2, 150) if all(n % d for d in range(2, n))]
# The whole input, where a docstring cuts it short with "…".
IN_FULL = {"numeric": ",".join(map(str, ["prime", 0, *PRIMES]))}


def needs_options(name):
    return any(f.is_required() for f in task_class(name).options_class.model_fields.values())


@pytest.mark.parametrize("name", [name for name in TASKS.entries if not needs_options(name)])
def test_the_worked_example_is_right(name):
    examples = worked_examples(name)
    assert examples
    for text, target, options in examples:
        solved = outrange.make_task(name, options).solve(IN_FULL.get(name, text))
        start, _, end = text.partition("…")
        assert solved.input.startswith(start)
        assert solved.input.endswith(end)
        assert solved.target == target


def test_the_table_in_the_docs_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_current_table(page), "Run: python tests/task_table.py"


def test_no_two_tasks_share_a_name():
    assert sum(map(len, SUITES.values())) == len(TASKS.entries)


def test_listing_imports_no_task():
    code = "import sys, outrange; outrange.catalog('tasks'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "outrange.tasks" in imported
    assert not {entry.path.partition(":")[0] for entry in TASKS.entries.values()} & set(imported)
