"""The docs' table of all tasks. `python tests/task_table.py` rewrites it from the registry."""

import re
import tomllib
from pathlib import Path

import outrange
from outrange.tasks import SUITES

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "tasks.md"
HEADER = "| Suite | Task | Asks | Example |\n|---|---|---|---|\n"
PAGES = {
    "periodic": "#the-periodic-tasks",
    "length": "length.md",
    "formal": "chomsky.md",
    "recall": "recall.md",
    "numeric": "numeric.md",
    "file": "../how-to/own-dataset.md",
}


def worked_examples(name):
    """The input, target and options of each line `INPUT  ->  TARGET  with KEY = VALUE, ...`."""
    found = re.findall(
        r"^# +(.+?)  ->  (.+?)(?:  with (.+))?$", outrange.show(f"tasks.{name}"), re.M
    )
    return [(text, target, tomllib.loads(f"o = {{{own}}}")["o"]) for text, target, own in found]


def _example(name):
    cells = [f"`{text}` → `{target}`" for text, target, _ in worked_examples(name)[:1]]
    return "".join(cells).replace("|", r"\|")


def with_current_table(page):
    rows = [
        f"| {'' if number else f'[{suite}]({PAGES[suite]})'} | `{entry.name}` "
        f"| {entry.description} | {_example(entry.name)} |\n"
        for suite, entries in SUITES.items()
        for number, entry in enumerate(entries)
    ]
    before, after = page.split(HEADER)
    return before + HEADER + "".join(rows) + re.sub(r"\A(\|.*\n)*", "", after)


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
