"""The inputs and targets of one split's files, and how their text becomes tokens."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from outrange.core.errors import InputError, shorten
from outrange.core.examples import Vocabulary
from outrange.readers.lines import ROLES, paired_lines
from outrange.readers.nested import CHAT_COLUMNS, Turn, cell_at, turns_of
from outrange.readers.tables import NotJSONError, read_rows
from outrange.tasks.base import MAX_SAMPLE
from outrange.tasks.file import advice
from outrange.tasks.file.options import MAX_BYTES, FileOptions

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
        return self.without_sign(self.tidy(text))

    def without_sign(self, text: str) -> str:
        return "" if text == SIGN else text.removesuffix(self.separator + SIGN)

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


def named(options: FileOptions, split: str) -> str:
    """Name a split's file, or its two files, for a message."""
    return " and ".join(map(str, options.paths[split]))


def placed_rows(options: FileOptions, split: str) -> Iterator[tuple[str, str, str]]:
    """Give each row's place in its file, its input and its target."""
    paths, by_number = options.paths[split], isinstance(options.input_column, int)
    rows: Iterable[tuple[str, Mapping[str, Any]]]
    if len(paths) == 2:
        lines = paired_lines(paths[0], paths[1], MAX_BYTES)
        rows, columns = ((f"line {n}", {"input": a, "target": b}) for n, a, b in lines), ROLES
    else:
        columns = options.columns
        rows = read_rows(paths[0], columns, MAX_BYTES, by_number=by_number, pattern=options.pattern)
    may_be_header = len(paths) == 2 or by_number or bool(options.pattern)
    instructions = set[str]()
    for place, cells in rows:
        try:
            given, target = _texts(cells, columns, instructions)
            if not (may_be_header and advice.is_header(given, target)):
                yield place, given, _without_end(target)
        except InputError as error:
            raise InputError(f"{named(options, split)}: {place}: {error}") from None
        may_be_header = False


def read_file(options: FileOptions, split: str) -> Rows:
    rows, name, columns = Rows([], []), named(options, split), options.columns
    path, *twin = options.paths[split]
    has_header = not (twin or options.pattern or isinstance(options.input_column, int))
    try:
        for _, given, target in placed_rows(options, split):
            rows.inputs.append(given)
            rows.targets.append(target)
    except NotJSONError as error:
        if rows or not has_header:
            raise
        # Lines of brackets, as in a Dyck language, begin as JSON does.
        raise InputError(f"{error} {advice.for_file(path, split, columns)}".strip()) from None
    if not rows and has_header:
        raise InputError(
            f"{name} has no rows with the columns {columns[0]!r} and {columns[1]!r}. "
            f"{advice.for_file(path, split, columns) or 'Check that it is the right file.'}"
        )
    if not rows:
        raise InputError(f"there are no rows in {name}. Check the path.")
    if len(rows) > MAX_SAMPLE:
        raise InputError(f"there are more rows in {name} than the limit of {MAX_SAMPLE:,}.")
    if len(rows) > 1 and not any(rows.inputs):
        raise InputError(f"every input in {name} is empty. Set input_column to another column.")
    return rows


def _texts(
    cells: Mapping[str, Any], columns: tuple[str, str], instructions: set[str]
) -> tuple[str, str]:
    """Give a row's input and target. `instructions` gathers the system messages of a file."""
    given, target = cells.get(columns[0]), cells.get(columns[1])
    if not (isinstance(given, str) and isinstance(target, str)):
        given, target = cell_at(cells, columns[0]), cell_at(cells, columns[1])
    if not (isinstance(given, str) and isinstance(target, str)):
        if turns := _chat_in(cells, given, target):
            given, target = _exchange(turns, instructions)
        else:
            given, target = (_as_text(cells, column, columns) for column in columns)
    given, target = _checked(given, columns[0]), _checked(target, columns[1])
    if not target:
        raise InputError(
            f"{_shown(columns[1])} is empty. Fill it in; an empty answer is written {WORDS.end}."
        )
    if not given and cells.get("instruction"):  # as in Alpaca's form
        raise InputError(
            f"{columns[0]!r} is empty beside an instruction. If that is the question, "
            'set input_column = "instruction".'
        )
    return given, target


def _chat_in(cells: Mapping[str, Any], given: Any, target: Any) -> list[Turn]:
    """Give the turns of a chat that fills the two cells, or else has a column of its own."""
    if turns := turns_of(given):
        return turns + (
            [Turn("assistant", target)] if isinstance(target, str) else turns_of(target)
        )
    for column in CHAT_COLUMNS if given is None and target is None else ():
        if column in cells:
            if not (turns := turns_of(cells[column])):
                raise InputError(f"{column!r} is no chat. Give each message a role and a content.")
            break
    return turns


def _exchange(turns: Sequence[Turn], instructions: set[str]) -> tuple[str, str]:
    """Give a chat's question and its reply."""
    instructions.add("".join(turn.text for turn in turns if turn.role == "system").strip())
    if len(instructions) > 1:
        raise InputError(
            "its system message differs from that of the rows above, and a model would not read "
            "it. Put what differs into the user's message."
        )
    said = [turn for turn in turns if turn.role != "system"]
    if (roles := [turn.role for turn in said]) != ["user", "assistant"]:
        raise InputError(
            f"the chat's turns are: {shorten(', '.join(roles), 80)}. "
            "Give each row one message of the user, and then one of the assistant."
        )
    return said[0].text, said[1].text


def _as_text(cells: Mapping[str, Any], column: str, columns: tuple[str, str]) -> str:
    cell = cell_at(cells, column)
    tokens = cell if isinstance(cell, list) else [cell]
    if all(isinstance(token, str | bool) for token in tokens):
        return " ".join([it if isinstance(it, str) else str(it).lower() for it in tokens])
    if cell is None and column.isdecimal() and "1" in cells:
        raise InputError(f"column {column} is missing. Fill it in, or remove the line.")
    if cell is None:
        present = shorten(", ".join(map(repr, filter(None, cells))), 120) or "nothing"
        cause = f"{column!r} is missing: the row has {present}."
    elif isinstance(cell, tuple):
        cause = f"{column!r} holds an object."
    else:
        raise InputError(
            f"{column!r} holds {shorten(repr(cell))}. Write text, or a list of tokens."
        )
    raise InputError(f"{cause} {advice.for_columns(cells, columns)}")


def _checked(cell: str, column: str) -> str:
    if len(text := cell.strip()) > MAX_CHARACTERS:
        raise InputError(
            f"{_shown(column)} is longer than the limit of {MAX_CHARACTERS:,} characters."
        )
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError(f"{_shown(column)} holds half of a character. Mend its \\u escapes.")
    return text


def _shown(column: str) -> str:
    return f"column {column}" if column.isdecimal() else repr(column)


def _without_end(target: str) -> str:
    """Remove the end mark that an exported target has already."""
    if WORDS.end not in target and CHARACTERS.end not in target:
        return target
    bare = target.removesuffix(WORDS.end).removesuffix(CHARACTERS.end)
    if WORDS.end in bare or CHARACTERS.end in bare:
        raise InputError("the target goes on after a mark that ends answers. Spell that otherwise.")
    return bare
