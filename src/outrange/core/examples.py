"""What passes between tasks, models and scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Example:
    """A question and its right answer, as text and as the arrays that a network reads.

    `prompt` and `answer` hold token ids in a token task, and numbers in a regression task.
    `coordinates` say where in the range the example lies, such as its periods.
    """

    input: str
    target: str
    coordinates: Mapping[str, int | float | str]
    prompt: NDArray[Any] = field(repr=False, compare=False)
    answer: NDArray[Any] = field(repr=False, compare=False)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)

    def as_row(self) -> dict[str, Any]:
        """As `sample` prints it and `export` writes it."""
        return {"input": self.input, "target": self.target, **self.coordinates}


@dataclass(frozen=True, slots=True)
class Prediction:
    """A model's answer as text, so that a model with its own tokenizer is scored like any other.

    `forced` is made with the true earlier tokens given, `generated` from the model's own.
    `unended` is `forced` with the end token forbidden, where the task has one.
    """

    forced: str
    generated: str | None = None
    loss: float | None = None
    unended: str | None = None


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
    separator: str = ""
    end: int | None = None
    """The token that ends an answer, if there is one."""

    def __len__(self) -> int:
        return len(self.symbols)

    def decode(self, ids: Sequence[int]) -> str:
        return self.separator.join([self.symbols[i] for i in ids])

    def up_to_end(self, text: str) -> str:
        """Without whatever follows the first end token."""
        if self.end is None:
            return text
        tokens, end = split_tokens(text, self.separator), self.symbols[self.end]
        return self.separator.join(tokens[: tokens.index(end) + 1]) if end in tokens else text


def split_tokens(text: str, separator: str) -> Sequence[str]:
    return text.split(separator) if separator and text else text
