"""The inputs and targets of one file, and how their text becomes tokens."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from outrange.core.errors import InputError, shorten
from outrange.core.examples import Vocabulary
from outrange.readers.tables import read_rows
from outrange.tasks.base import MAX_SAMPLE
from outrange.tasks.file.options import MAX_BYTES

SIGN = "="
"""It ends each input, so that a model knows where to answer."""
MAX_CHARACTERS = 100_000
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Spelling:
    """How text is cut into words or characters, and which marks the task adds."""

    separator: str
    end: str
    unknown: str
    """It stands for every symbol that training never shows."""

    def tidy(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)  # é is one symbol, however it was saved
        return " ".join(text.split()) if self.separator else text.strip()

    def bare_input(self, text: str) -> str:
        return self.tidy(text).removesuffix(self.separator + SIGN)

    def joined(self, text: str, mark: str) -> str:
        return text + self.separator + mark if text else mark

    def count(self, text: str) -> int:
        return text.count(self.separator) + 1 if self.separator and text else len(text)

    def symbols(self, texts: Sequence[str]) -> set[str]:
        found = set[str]()
        for start in range(0, len(texts), 4096):
            joined = self.separator.join(texts[start : start + 4096])
            found.update(joined.split() if self.separator else joined)
        return found

    def vocabulary(self, symbols: Iterable[str]) -> Vocabulary:
        marks = SIGN, self.end, self.unknown
        return Vocabulary((*marks, *sorted(set(symbols) - set(marks))), self.separator, end=1)


WORDS, CHARACTERS = Spelling(" ", "<end>", "<unk>"), Spelling("", "␃", "\ufffd")
SPELLINGS = {"words": WORDS, "characters": CHARACTERS}


@dataclass(frozen=True)
class Rows:
    """Inputs and targets as plain strings, which take far less memory than examples."""

    inputs: list[str]
    targets: list[str]

    def __len__(self) -> int:
        return len(self.inputs)

    def pick(self, numbers: Iterable[int]) -> Self:
        chosen = list(numbers)
        return type(self)([self.inputs[n] for n in chosen], [self.targets[n] for n in chosen])

    def without_repeats(self) -> Self:
        """Keep the first row of each input."""
        firsts: dict[str, int] = {}
        for number, given in enumerate(self.inputs):
            firsts.setdefault(given, number)
        return self.pick(firsts.values())

    def tidy(self, spelling: Spelling) -> None:
        for number, (given, target) in enumerate(zip(self.inputs, self.targets, strict=True)):
            self.inputs[number] = spelling.bare_input(given)
            self.targets[number] = spelling.tidy(target)


def placed_rows(path: Path, columns: tuple[str, str]) -> Iterator[tuple[str, str, str]]:
    """Give each row's place in the file, its input and its target."""
    for place, cells in read_rows(path, columns, MAX_BYTES):
        try:
            yield place, _text(cells, columns[0]), _without_end(_text(cells, columns[1]))
        except InputError as error:
            raise InputError(f"{path}: {place}: {error}") from None


def read_file(path: Path, columns: tuple[str, str]) -> Rows:
    rows = Rows([], [])
    for _, given, target in placed_rows(path, columns):
        rows.inputs.append(given)
        rows.targets.append(target)
    if not rows:
        raise InputError(
            f"{path} has no rows with the columns {columns[0]!r} and {columns[1]!r}. Give it a "
            "header that names both, or set input_column and target_column to their names."
        )
    if len(rows) > MAX_SAMPLE:
        raise InputError(f"{path} has more rows than the limit of {MAX_SAMPLE:,}.")
    return rows


def _text(cells: Mapping[str, Any], column: str) -> str:
    cell = cells.get(column)
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    if not isinstance(cell, str):
        raise InputError(_why_not_text(cells, column))
    if not (text := cell.strip()):
        raise InputError(
            f"{column!r} is empty. Fill it in; an empty answer is written {WORDS.end}."
        )
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{column!r} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError(f"{column!r} holds half of a character. Mend its \\u escapes.")
    return text


def _why_not_text(cells: Mapping[str, Any], column: str) -> str:
    if column in cells:
        return f"{column!r} holds {shorten(repr(cells[column]))}. Write text, or a list of tokens."
    present = shorten(", ".join(map(repr, filter(None, cells))), 120) or "nothing"
    return (
        f"{column!r} is missing: the row has {present}. "
        "Fill it in, or set input_column and target_column."
    )


def _without_end(target: str) -> str:
    """Remove the end mark that an exported target has already."""
    if WORDS.end not in target and CHARACTERS.end not in target:
        return target
    bare = target.removesuffix(WORDS.end).removesuffix(CHARACTERS.end)
    if WORDS.end in bare or CHARACTERS.end in bare:
        raise InputError("the target goes on after a mark that ends answers. Spell that otherwise.")
    return bare
