"""What passes between tasks, models and scoring."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError, shorten

BLANK = "□"


@dataclass(frozen=True, slots=True)
class Example:
    """A question and its right answer, as text and as the arrays that a network reads.

    `prompt` and `answer` hold token ids in a token task, and numbers in a regression task.

    Each token of the answer is a label, which the model gives at one position. By default the
    answer follows the prompt and is fed back. With `positions`, the model sees the prompt alone.
    """

    input: str
    """The question, as text."""
    target: str
    """The right answer, as text."""
    coordinates: Mapping[str, int | float | str]
    """Where in the range the example lies, by the name of each coordinate."""
    prompt: NDArray[Any] = field(repr=False, compare=False)
    """What the model reads before it answers."""
    answer: NDArray[Any] = field(repr=False, compare=False)
    """The labels, in order."""
    positions: NDArray[Any] | None = field(default=None, repr=False, compare=False, kw_only=True)
    """For each label, in rising order, the place in the prompt at which it is read."""
    blanks: int = field(default=0, compare=False, kw_only=True)
    """How many of the prompt's last tokens are blanks, which only make room for the answer."""
    position_ids: NDArray[Any] | None = field(default=None, repr=False, compare=False, kw_only=True)
    """One for each token that the model reads, from the task's method of this name."""
    scratchpad: str = field(default="", kw_only=True)
    """Steps before the target, with the mark that ends them. They are not scored."""
    scratchpad_size: int = field(default=0, repr=False, compare=False, kw_only=True)
    """How many of the first tokens of `answer` spell them."""

    @property
    def is_fed_back(self) -> bool:
        """Whether the model reads each token of the answer before it gives the next."""
        return self.positions is None

    @property
    def length(self) -> int:
        """How many tokens it has: the prompt's, and the answer's if that is fed back."""
        return len(self.prompt) + (len(self.answer) if self.is_fed_back else 0)

    @property
    def size(self) -> int:
        """How many tokens the model reads."""
        return self.length - self.is_fed_back

    @property
    def prompt_end(self) -> int:
        """How many tokens come before a fed-back answer or the blanks."""
        return len(self.prompt) - self.blanks

    @property
    def given(self) -> NDArray[Any]:
        """What a token model reads. No label follows an answer's last token, so it is left out."""
        return np.concatenate([self.prompt, self.answer[:-1]]) if self.is_fed_back else self.prompt

    @property
    def given_ids(self) -> NDArray[Any]:
        """The position id of each token of `given`. They repeat in an example that was extended."""
        if (ids := self.position_ids) is None:
            return np.arange(self.size)
        return ids if len(ids) == self.size else np.resize(ids, self.size)

    @property
    def label_positions(self) -> NDArray[Any]:
        """For each label, the place in `given` whose output it judges."""
        if self.positions is None:
            return np.arange(len(self.prompt) - 1, self.length - 1)
        return self.positions

    def written(self, separator: str) -> str:
        """All that a right model writes: the target, after the scratchpad if there is one."""
        return self.scratchpad + separator + self.target if self.scratchpad else self.target

    def without_scratchpad(self) -> Self:
        """Give the example with its answer alone, which is what baselines are measured on."""
        if not self.scratchpad:
            return self
        answer = self.answer[self.scratchpad_size :]
        return replace(self, answer=answer, scratchpad="", scratchpad_size=0)

    def as_row(self) -> dict[str, Any]:
        """Give the example as a row of a table, as `sample` prints it and `export` writes it."""
        steps = {"scratchpad": self.scratchpad} if self.scratchpad else {}
        row: dict[str, Any] = {"input": self.input, **steps, "target": self.target}
        for name, value in self.coordinates.items():
            row[name] = value.item() if isinstance(value, np.generic) else value
        if self.blanks:
            row["blanks"] = self.blanks
        elif self.positions is not None and len(self.positions) < len(self.prompt):
            row["positions"] = self.positions.tolist()
        if self.position_ids is not None:
            row["position_ids"] = self.position_ids.tolist()
        return row


@dataclass(frozen=True, slots=True)
class Prediction:
    """A model's answer as text, so that one with its own tokenizer is scored like any other."""

    forced: str
    """The answer that it gives with the true earlier tokens."""
    generated: str | None = None
    """The answer that it writes on its own, if that was asked for."""
    loss: float | None = None
    """Its loss on this example, if it has one."""
    unended: str | None = None
    """`forced` with the end token forbidden, where the task has one."""
    gate: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Where the model mixes several estimates, the weight of each."""
    scratchpad: str | None = None
    """The model's own steps. If it wrote any, `forced` too is the answer that followed them."""

    @property
    def is_finite(self) -> bool:
        """Whether the output that the answer was read from was free of NaN and infinities."""
        return self.loss is None or math.isfinite(self.loss)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Why an answer is wrong."""

    cause: str
    first_wrong: int
    """The place of the first wrong token in the answer, from 0."""


@dataclass(frozen=True)
class Vocabulary:
    """A task's symbols; a token's id is its place. With no separator, each is one character."""

    symbols: tuple[str, ...] = ()
    """The names of the tokens, in the order of their ids."""
    separator: str = ""
    """What stands between symbols in text."""
    end: int | None = None
    """The token that ends an answer, if there is one."""
    scratchpad_end: int | None = None
    """The token between a scratchpad and the answer, if the task has scratchpads."""

    @classmethod
    def of(
        cls,
        symbols: Iterable[object],
        *,
        end: str | None = None,
        blank: bool = False,
        scratchpad_end: str | None = None,
    ) -> Self:
        """Make one from these names. Text has spaces between them unless each is one character.

        `end` and `scratchpad_end` name those marks, and `blank` adds a symbol for blanks.
        """
        extra = ([end] if end else []) + ([BLANK] if blank else [])
        names = tuple(dict.fromkeys([*map(str, symbols), *extra]))
        separator = "" if all(len(name) == 1 for name in names) else " "
        plain = cls(names, separator, names.index(end) if end else None)
        return plain.with_scratchpad_end(scratchpad_end) if scratchpad_end else plain

    def with_scratchpad_end(self, mark: str) -> Self:
        """Give the same vocabulary with this symbol added, to end a scratchpad."""
        if mark in self.symbols:
            raise InputError(f"the scratchpad_end {mark!r} is also a symbol. Choose another.")
        separator = self.separator or ("" if len(mark) == 1 else " ")
        return replace(
            self, symbols=(*self.symbols, mark), separator=separator, scratchpad_end=len(self)
        )

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each symbol's token id."""
        return {symbol: number for number, symbol in enumerate(self.symbols)}

    @property
    def end_mark(self) -> str:
        """The symbol that ends an answer, or an empty text."""
        return "" if self.end is None else self.symbols[self.end]

    @property
    def scratchpad_mark(self) -> str:
        """The symbol that ends a scratchpad, or an empty text."""
        return "" if self.scratchpad_end is None else self.symbols[self.scratchpad_end]

    def split_scratchpad(self, text: str) -> tuple[str, str] | None:
        """The steps with their mark, and the answer after it. None if the text has no mark."""
        tokens, mark = list(split_tokens(text, self.separator)), self.scratchpad_mark
        if not mark or mark not in tokens:
            return None
        cut = tokens.index(mark) + 1
        return self.separator.join(tokens[:cut]), self.separator.join(tokens[cut:])

    def encode(self, symbols: Iterable[object]) -> NDArray[np.int64]:
        """The ids of a text, or of symbols given one by one. The number 7 names the symbol "7"."""
        if isinstance(symbols, str):
            symbols = split_tokens(symbols, self.separator)
        try:
            return np.array([self.ids[str(symbol)] for symbol in symbols], np.int64)
        except KeyError as error:
            raise InputError(
                f"{shorten(error.args[0])!r} is not in the task's vocabulary. "
                f"Use its symbols: {shorten(' '.join(self.symbols), 80)}"
            ) from None

    def decode(self, ids: Sequence[int]) -> str:
        """Spell token ids as text."""
        return self.separator.join([self.symbols[i] for i in ids])

    def up_to_end(self, text: str) -> str:
        """Cut a text after its first end token."""
        if self.end is None:
            return text
        tokens, end = split_tokens(text, self.separator), self.end_mark
        return self.separator.join(tokens[: tokens.index(end) + 1]) if end in tokens else text


def split_tokens(text: str, separator: str) -> Sequence[str]:
    return text.split(separator) if separator and text else text
