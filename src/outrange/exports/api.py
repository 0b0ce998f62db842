"""Exports a task's splits: chooses the examples, and names their files."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, located, unknown
from outrange.core.examples import Example
from outrange.core.files import check_writable
from outrange.core.own_files import write_files
from outrange.core.prompts import Prompter, PromptOptions
from outrange.exports.harness import harness_files
from outrange.exports.tables import TABLES
from outrange.tasks import make_task
from outrange.tasks.base import Task
from outrange.usercode import shown

FORMATS = (*TABLES, "lm-eval")
TEST_EXAMPLES, FRESH_EXAMPLES = 1000, 50_000


def export(
    task: str | type,
    out: str | PathLike[str],
    format: str = "jsonl",
    *,
    options: Mapping[str, Any] | None = None,
    splits: Sequence[str] = (),
    n: int | None = None,
    seed: int = 0,
    shots: int | None = None,
    instruction: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Writes the examples that a run with this seed gets, and gives the paths of the files.

    Args:
        task: The task's name, or its class.
        out: The folder to write to.
        format: "jsonl", "parquet", or "lm-eval" for lm-evaluation-harness.
        options: The task's options.
        splits: The splits to write. By default these are all but `far`, and lm-eval also leaves
            out `train` and `val`.
        n: The most examples of each split. By default a split of fixed size is written whole,
            an endless `train` gets 50,000, and any other split 1,000.
        seed: The seed of the run whose examples are wanted.
        shots: For lm-eval, how many worked examples come before each question.
        instruction: For lm-eval, the text that opens each prompt.
        name: For lm-eval, the tag that the exported tasks share.
        overwrite: Whether to replace files that hold something else.
    """
    if format not in FORMATS:
        raise InputError(unknown("format", format, FORMATS))
    if seed < 0:
        raise InputError(f"the seed {seed} is negative. Choose 0 or more.")
    folder, rule = Path(out), make_task(task, options)
    check_writable(folder)
    prompt = {
        k: v for k, v in {"shots": shots, "instruction": instruction}.items() if v is not None
    }

    def draw(split: str) -> Iterator[Example]:
        return rule.example_source.stream(split, _count(rule, split, n), seed)

    files: Mapping[str, Iterable[bytes]]
    if format in TABLES:
        if prompt or name is not None:
            raise InputError("shots, instruction and name are for the format lm-eval. Drop them.")
        files = {
            f"{stem}.{format}": TABLES[format](e.as_row() for e in draw(split))
            for stem, split in _by_file_name(rule, splits, rule.apart_splits).items()
        }
    else:
        settings = PromptOptions.parse(prompt)
        prompter = Prompter(rule.vocabulary, settings.instruction)
        prompter.check_task(rule.objective)
        rule.check_reading_ahead()
        if "train" in splits:
            raise InputError("train gives the shots, so it cannot be a test. Leave that split out.")
        with located("shots"):
            worked = rule.sample("train", settings.shots, seed) if settings.shots else []
        tests = {
            stem: partial(draw, split)
            for stem, split in _by_file_name(
                rule, splits, ("train", "val", *rule.apart_splits)
            ).items()
        }
        bare = Path(shown(task)).name
        given = shown(rule.options.model_dump(mode="json"))
        about = {"task": bare, "options": given, "seed": seed}
        files = harness_files(_harness_name(bare, name), prompter, worked, tests, about)
    write_files({folder / file: pieces for file, pieces in files.items()}, overwrite)
    return [folder / file for file in files]


def _by_file_name(task: Task[Any], asked: Sequence[str], rare: Sequence[str]) -> dict[str, str]:
    """The splits to export, all checked before any is drawn."""
    names: dict[str, str] = {}
    for split in asked or [split for split in task.splits if split not in rare]:
        try:
            task.check_split(split)
        except InputError as error:
            mend = "" if asked else " Or name the others with --split."
            raise InputError(f"{error}{mend}") from error
        if (other := names.setdefault(_plain(split), split)) != split:
            raise InputError(f"the splits {other!r} and {split!r} would share a file. Rename one.")
    return names


def _count(task: Task[Any], split: str, n: int | None) -> int:
    if (size := task.example_source.size(split)) is not None:
        return size if n is None else min(n, size)
    usual = FRESH_EXAMPLES if split == "train" else TEST_EXAMPLES
    return usual if n is None else n


def _plain(name: str) -> str:
    """A user's task may call a split anything, such as ../x."""
    return re.sub(r"[^a-z0-9-]", "_", name.lower()) or "_"


def _harness_name(task: str, name: str | None) -> str:
    if name is None:
        return f"outrange_{_plain(task.rpartition(':')[2])}"
    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", name, re.ASCII):
        raise InputError(
            f"{name!r} cannot name a task. Use a letter, then letters, digits, _ or -."
        )
    return name
