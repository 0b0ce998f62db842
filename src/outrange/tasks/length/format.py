"""How a length task's integers become tokens and text, and how text is read and scored."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from outrange.core.errors import InputError, shorten
from outrange.core.examples import BLANK, Example, Prediction, Vocabulary
from outrange.core.options import Count, Options

BEGIN, SEPARATOR, END, COMMA, OTHER = "<begin>", "=", "<end>", ",", "<other>"
SHORT_BEGIN = "^"  # where each symbol is one character
DIGITS = tuple("0123456789")

Form = Literal["fed-back", "each-token", "blanks"]
Anchors = Sequence[str | None]
"""The anchor before each integer, or None where it has none."""


class FormatOptions(Options):
    begin_token: bool = False
    """Put <begin> before the input, or ^ in a task whose text has no spaces."""
    end_token: bool = True
    """End the answer with <end>. Without it, a model is stopped at the right length."""
    anchors: Literal["none", "mnemonics", "index-hints"] = "none"
    """An extra token before each integer of the input, repeated in the answer: none, mnemonics
    (a random choice from the pool) or index-hints (a consecutive run from a random start)."""
    anchor_pool: Count = Field(100, le=65_536)
    """How many anchors there are: at least the longest length."""
    spell_digits: bool = False
    """Write each integer of the answer as digits and a comma, so that none is a new token."""


@dataclass(frozen=True)
class Notation:
    """What a task says of its symbols; `LengthTask` explains each."""

    form: Form
    alphabet: int
    marks: Mapping[int, str]
    answer_values: Iterable[int]
    open_ended: bool
    input_names: Sequence[str]
    answer_names: Sequence[str]
    separator: str
    end_mark: str | None


class _Words(dict[int, str]):
    """An integer without a name is written in digits."""

    def __missing__(self, value: int) -> str:
        return self.setdefault(value, str(value))


class Format:
    """Writes and reads a length task's tokens, with their marks, anchors and digits."""

    def __init__(self, options: FormatOptions, notation: Notation) -> None:
        self.options, self.notation = options, notation
        alphabet, marks, is_fed_back = (
            notation.alphabet,
            notation.marks,
            notation.form == "fed-back",
        )
        if not is_fed_back and (options.spell_digits or options.anchors != "none"):
            raise InputError(
                "anchors and spell_digits need an answer that is fed back. Unset them."
            )
        if options.spell_digits and notation.answer_names:
            raise InputError("this task's symbols have names, and no digits. Unset spell_digits.")
        names = notation.input_names or [str(value) for value in range(alphabet)]
        self._input_words = _Words([*enumerate(names), *marks.items()])
        self._inputs = {word: value for value, word in self._input_words.items()}
        self._answer_words = _Words(enumerate(notation.answer_names))
        self._named = frozenset(notation.answer_names)
        self._spells_input = options.spell_digits and alphabet > len(DIGITS)
        self.pool = [f"a{n}" for n in range(options.anchor_pool) if options.anchors != "none"]
        self.is_anchor = frozenset(self.pool).__contains__
        self._begin_mark = BEGIN if notation.separator else SHORT_BEGIN
        self._begin = [self._begin_mark] if options.begin_token else []
        self._equals = [SEPARATOR] if is_fed_back else []
        self.end = [notation.end_mark] if notation.end_mark and options.end_token else []
        self.numbers: Sequence[str]
        if options.spell_digits:
            self.numbers, extra = DIGITS, ["-", COMMA]
        elif notation.answer_names:
            self.numbers, extra = notation.answer_names, list(names)
        else:
            self.numbers = tuple(map(str, sorted({*range(alphabet), *notation.answer_values})))
            extra = [OTHER] if notation.open_ended else []
        blank = [BLANK] if notation.form == "blanks" else []
        listed = (*self.numbers, *extra, *marks.values(), *self.pool, *self._begin, *self._equals)
        symbols = tuple(dict.fromkeys([*listed, *self.end, *blank]))
        if set(self.end) & set(listed):
            raise InputError(f"the end_mark {self.end[0]!r} is also a symbol. Choose another.")
        if not notation.separator and len(longest := max(symbols, key=len)) > 1:
            raise InputError(f"with no separator, a symbol is one character, unlike {longest!r}.")
        end = symbols.index(self.end[0]) if self.end else None
        self.vocabulary = Vocabulary(symbols, notation.separator, end)

    def tokens(self, text: str) -> Sequence[str]:
        return text.split() if self.notation.separator else text

    def is_number(self, token: str) -> bool:
        """Say whether a token of an answer stands for an integer, or for a digit of one."""
        return token in self._named if self._named else token.removeprefix("-").isdigit()

    def draw_anchors(self, count: int, rng: np.random.Generator) -> list[str]:
        if self.options.anchors == "mnemonics":
            return [self.pool[n] for n in rng.permutation(len(self.pool))[:count].tolist()]
        start = rng.integers(len(self.pool) - count + 1)
        return self.pool[start : start + count]

    def prompt(self, values: Sequence[int], anchors: Anchors = ()) -> list[str]:
        tokens = _write(_words(values, self._input_words), anchors, self._spells_input)
        return self._begin + tokens + self._equals

    def words(self, values: Sequence[int]) -> list[str]:
        """Name an input's integers, with no anchors and no marks around them."""
        return _words(values, self._input_words)

    def answer(self, values: Sequence[int], anchors: Anchors = ()) -> list[str]:
        words = _words(values, self._answer_words)
        return _write(words, anchors, self.options.spell_digits) + self.end

    def steps(self, values: Sequence[int]) -> list[str]:
        """Write a scratchpad as an answer is written, but with no anchors and no end."""
        return _write(_words(values, self._answer_words), (), self.options.spell_digits)

    def ids(self, tokens: Sequence[str]) -> NDArray[np.int64]:
        ids = self.vocabulary.ids
        try:
            return np.fromiter(map(ids.__getitem__, tokens), np.int64, len(tokens))
        except KeyError as error:
            if OTHER in ids:
                return np.array([ids.get(token, ids[OTHER]) for token in tokens], np.int64)
            mend = (
                "Name it in the task's input_names or answer_names."
                if self._named
                else "List it in the task's answer_values, or give the task open_ended = True."
            )
            raise InputError(
                f"an example holds {error.args[0]}, which has no token. {mend}"
            ) from None

    def read(self, text: str) -> tuple[list[int], list[str]]:
        """Read an input's integers and anchors. The anchors and marks are optional."""
        bare = text.strip()
        if self._begin_mark not in self._inputs:
            bare = bare.removeprefix(self._begin_mark)
        if self._equals or SEPARATOR not in self._inputs:
            bare = bare.removesuffix(SEPARATOR)
        found = re.findall(r"\S+" if self.notation.input_names else r"a[0-9]+|[0-9]+|\S", bare)
        anchors = [word for word in found if self.is_anchor(word)]
        words = [word for word in found if not self.is_anchor(word)]
        if self._spells_input and words[-1:] == [COMMA]:
            words = "".join(words).split(COMMA)[:-1]
        elif all(len(symbol) == 1 for symbol in self._inputs):
            words = list("".join(words))  # no spaces are needed between single characters
        words = [word for word in words if word != COMMA or word in self._inputs]
        for word in words or [""]:
            if word not in self._inputs:
                fault = f"it holds {shorten(word)!r}" if word else "it is empty"
                raise InputError(
                    f"{shorten(text)!r} is not an input of this task: {fault}. "
                    f"Write {self._describe_inputs()}, with spaces between them."
                )
        return [self._inputs[word] for word in words], anchors

    def _describe_inputs(self) -> str:
        notation = self.notation
        named = notation.input_names and "the symbols " + shorten(" ".join(notation.input_names))
        others = "".join(f", and {mark}" for mark in notation.marks.values())
        return f"{named or f'integers from 0 to {notation.alphabet - 1}'}{others}"

    def prompt_places(self, values: Sequence[int], anchors: Anchors) -> list[list[int]]:
        """Give the places in the prompt of the tokens of each integer of the input."""
        words = _words(values, self._input_words)
        return _places(words, anchors, self._spells_input, len(self._begin))

    def answer_places(self, values: Sequence[int], anchors: Anchors) -> list[list[int]]:
        return _places(list(map(str, values)), anchors, self.options.spell_digits, 0)

    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        """Give the metrics that length tasks add, all from the teacher-forced pass."""
        target = self.tokens(example.target)
        content = target[: len(target) - len(self.end)]
        # Without a second choice, an early end token counts as wrong.
        unended = prediction.forced if prediction.unended is None else prediction.unended
        scores = {"oracle_exact_match": float(self.tokens(unended)[: len(content)] == content)}
        if self.pool:
            forced = self.tokens(prediction.forced)
            pairs = zip_longest(target, forced[: len(target)])
            right = [given == token for token, given in pairs if not self.is_anchor(token)]
            scores["exact_match_without_anchors"] = float(all(right) and len(forced) == len(target))
            scores["token_accuracy_without_anchors"] = fmean(right)
        return scores

    def chance(self, example: Example) -> dict[str, float]:
        """Score a random guess at each number. The length and the anchors are given for free."""
        target, share = self.tokens(example.target), 1 / len(self.numbers)
        numbers = sum(map(self.is_number, target))
        exact, wrong = share**numbers, numbers * (1 - share)
        scores = dict.fromkeys(["token_accuracy", "generated_accuracy"], 1 - wrong / len(target))
        scores |= dict.fromkeys(["exact_match", "oracle_exact_match"], exact)
        if self.pool:
            counted = len(target) - sum(map(self.is_anchor, target))
            scores["exact_match_without_anchors"] = exact
            scores["token_accuracy_without_anchors"] = 1 - wrong / counted
        return scores

    def guess(self, example: Example, token: str) -> Prediction:
        """Answer with this token for every number. The length and the anchors are given."""
        words = self.tokens(example.target)
        text = self.notation.separator.join(token if self.is_number(w) else w for w in words)
        return Prediction(text, text)


def _words(values: Sequence[int], names: Mapping[int, str]) -> list[str]:
    return list(map(names.__getitem__, values))


def _write(words: list[str], anchors: Anchors, spelled: bool) -> list[str]:
    if not (anchors or spelled):
        return words
    tokens = []
    for word, anchor in zip(words, anchors or [None] * len(words), strict=True):
        tokens += [anchor] if anchor else []
        tokens += [*word, COMMA] if spelled else [word]
    return tokens


def _places(words: list[str], anchors: Anchors, spelled: bool, start: int) -> list[list[int]]:
    places = []
    for word, anchor in zip(words, anchors or [None] * len(words), strict=True):
        start += anchor is not None
        places.append(list(range(start, start + (len(word) if spelled else 1))))
        start += len(places[-1]) + spelled
    return places
