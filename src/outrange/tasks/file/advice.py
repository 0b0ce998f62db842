"""Looks at a file that could not be read as a dataset, and gives the option that would read it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from outrange.readers.nested import text_columns
from outrange.readers.tables import SAMPLED_LINES, separators_of, split_line, table_text
from outrange.readers.text import read_bytes, split_lines
from outrange.tasks.file.options import MAX_BYTES

_INPUTS = ("input", "question", "prompt", "instruction", "source", "src", "text", "sentence")
_TARGETS = ("target", "answer", "output", "completion", "response", "label", "tgt", "trg")
_TWINS = {"src": "tgt", "source": "target", "in": "out", "input": "target"}
_SIGNS = ("->", "=>", "→", "=", ":")


def is_header(given: str, target: str) -> bool:
    """Tell whether two cells are usual names of the columns of inputs and targets."""
    first, second = (cell.strip().lower().removesuffix("s") for cell in (given, target))
    return first in _INPUTS and second in _TARGETS


def for_columns(cells: Mapping[str, Any], columns: Sequence[str]) -> str:
    """Advise on a row that lacks one of `columns`, or holds an object there."""
    filled = [name for name in text_columns(cells.items()) if cells.get(name) != ""]
    return _naming(filled, columns) or "Fill it in, or set input_column and target_column."


def _naming(names: Sequence[str], columns: Sequence[str]) -> str | None:
    """Propose two of the names: those asked for, usual ones, or else the first that are left."""
    names = [name for name in names if name.lower() not in ("", "id", "idx", "index")]
    usual = [
        next((n for wanted in (own, *known) for n in names if n.lower() == wanted), None)
        for own, known in zip(columns, (_INPUTS, _TARGETS), strict=True)
    ]
    left = (name for name in sorted(names, key=lambda name: "." not in name) if name not in usual)
    given, target = (name or next(left, None) for name in usual)
    if not (given and target) or given == target:
        return None
    return (
        f"If those are the columns, set input_column = {_quoted(given)} "
        f"and target_column = {_quoted(target)}."
    )


def for_file(path: Path, split: str, columns: Sequence[str]) -> str:
    """Advise on a text that has no header with `columns`. Each way that fits it is given."""
    if twin := _twin_of(path):
        key = split if split in ("train", "val") else f"test.{split}"
        pair = f"{{ input = {_quoted(path.name)}, target = {_quoted(twin.name)} }}"
        return f"If {twin.name} holds its targets, set {key} = {pair}, with their folder."
    content = read_bytes(path, MAX_BYTES)
    text = "" if content.startswith(b"PAR1") else table_text(content, str(path), MAX_BYTES)
    lines = split_lines(text[: 2**20])[:SAMPLED_LINES]
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    if not filled or any('":' in line for line in filled[:3]):  # it is meant as JSON
        return ""
    if filled[0].lstrip().startswith('["'):
        return "If each list is a row, set input_column = 1 and target_column = 2."
    return " ".join(_ways(filled, columns)) or (
        r'If inputs and targets take turns, set pattern = "{input}\n{target}". If the targets lie '
        'in another file, give the split as { input = "FILE", target = "FILE" }.'
    )


def _ways(lines: Sequence[str], columns: Sequence[str]) -> Iterator[str]:
    if separators := separators_of(lines):
        names = split_line(lines[0], next(iter(separators)))
        is_usual = {name.lower() for name in names} & {*_INPUTS, *_TARGETS}
        if not is_usual:
            yield "If it has no header, set input_column = 1 and target_column = 2."
        if all(map(str.isidentifier, filter(None, names))) and (naming := _naming(names, columns)):
            yield f"Its first line is {', '.join(names)}. {naming}"
        elif is_usual:
            yield "Set input_column and target_column to two of the names in its header."
    for sign in _SIGNS:
        if 10 * sum(line.count(sign) == 1 for line in lines) >= 9 * len(lines):
            yield f'If {sign} follows each input, set pattern = "{{input}}{sign}{{target}}".'
            break


def _twin_of(path: Path) -> Path | None:
    """Find the file of targets that is named like a file of inputs, as train.tgt for train.src."""
    parts = path.name.split(".")
    names = [".".join(_TWINS.get(part, part) for part in parts)]
    names += ["labels.txt"] if path.name == "main.tok" else []
    twins = (path.with_name(name) for name in names if name != path.name)
    return next((twin for twin in twins if twin.is_file()), None)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
