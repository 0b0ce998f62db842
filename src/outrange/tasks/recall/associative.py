"""Tasks that ask what followed a token earlier: multi-query associative recall, and induction."""

import math
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from outrange.core.errors import InputError
from outrange.core.examples import Example, Vocabulary
from outrange.core.options import Count
from outrange.tasks.base import TrainExamples
from outrange.tasks.recall.arrays import NONE, Integers, distinct, first_places, take
from outrange.tasks.recall.base import Changes, Length, RecallOptions, RecallTask, Symbols, numbered

GAP_POWER = -0.99


class MqarOptions(RecallOptions):
    varied: ClassVar = ("length", "pairs")

    train_examples: TrainExamples = 100_000
    """The size of a fixed training set, or "fresh" for new examples at every step."""
    length: Length = Field(64, multiple_of=2)
    """The tokens of an input: an even number, and at least 4 for each pair."""
    pairs: Count = 4
    """The pairs of a key and a value. Each key is asked for once."""
    symbols: Symbols = Field(8192, multiple_of=2)
    """The size of the vocabulary. Keys are its lower half without 0, and values its upper half."""
    filler: Literal["zero", "random"] = "zero"
    """What stands between the queries: zero, or random tokens other than the input's keys."""

    def usual_outside(self) -> Changes:
        pairs = min(2 * self.pairs, self.symbols // 2 - 1)
        more: Changes = {"more-pairs": {"pairs": pairs, "length": max(self.length, 4 * pairs)}}
        return super().usual_outside() | (more if pairs > self.pairs else {})

    def check(self) -> None:
        if 4 * self.pairs > self.length:
            raise InputError(f"{self.pairs} pairs need a length of {4 * self.pairs}. Raise length.")
        if self.pairs >= self.symbols // 2:
            raise InputError(
                f"{self.pairs} pairs need {2 * self.pairs + 2} symbols. Raise symbols."
            )


class Mqar(RecallTask[MqarOptions]):
    """Pairs of a key and a value come first. Each key recurs once, and is labeled with its value.

    3 9 5 12 5 0 0 0 3 0  ->  12 9  with symbols = 16

    From Arora et al. 2024.
    """

    options_class = MqarOptions
    form = "pairs of different keys and their values, and then some of those keys again"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return numbered(self.options.symbols)

    @property
    def answer_symbols(self) -> int:
        return self.options.symbols // 2

    def log_inputs(self) -> float:
        half, pairs = self.answer_symbols, self.options.pairs
        return math.log(math.perm(half - 1, pairs) * math.perm(half, pairs) * math.factorial(pairs))

    def draw_tokens(self, setting: MqarOptions, count: int, rng: np.random.Generator) -> Integers:
        half, pairs = self.answer_symbols, setting.pairs
        keys = 1 + distinct(count, pairs, half - 1, rng)
        tokens = np.zeros((count, setting.length), np.int64)
        tokens[:, : 2 * pairs : 2] = keys
        tokens[:, 1 : 2 * pairs : 2] = half + distinct(count, pairs, half, rng)
        if setting.filler == "random":
            # The place after the pairs stays 0, or it could begin one more.
            rest = tokens[:, 2 * pairs + 1 :]
            rest[:] = rng.integers(setting.symbols, size=rest.shape)
            first = first_places(tokens)[:, 2 * pairs + 1 :]
            rest[(first < 2 * pairs) & (first % 2 == 0)] = 0
        # The earliest of exponential clocks are weighted draws without replacement, in order.
        weights = np.arange(1, setting.length // 2 - pairs + 1) ** GAP_POWER
        slots = (rng.exponential(size=(count, len(weights))) / weights).argsort(axis=1)[:, :pairs]
        np.put_along_axis(tokens, 2 * (pairs + slots), keys, axis=1)
        return tokens

    def could_draw(self, example: Example) -> bool:
        pairs, places = int(example.coordinates["pairs"]), example.label_positions
        tokens, is_random = example.prompt, self.options.filler == "random"
        filler = np.delete(tokens, places)[2 * pairs :]
        return bool(
            len(set(tokens[places].tolist())) == len(places) == pairs
            and len(set(example.answer.tolist())) == pairs
            and not (places % 2).any()
            and ((places[0] == 2 * pairs or not filler[0]) if is_random else not filler.any())
        )

    def hard_tokens(
        self, setting: MqarOptions, count: int, rng: np.random.Generator
    ) -> dict[str, Integers]:
        """Ask for every key at the very end, or for all at once right after the pairs."""
        size, found = 2 * setting.pairs, {}
        for name, start in ("most distant keys", setting.length - size), ("crowded keys", size):
            found[name] = tokens = self.draw_tokens(setting, count, rng)
            tokens[self.labels(tokens) != NONE] = 0
            tokens[:, start : start + size : 2] = rng.permuted(tokens[:, :size:2], axis=1)
        return found

    def _pairs(self, tokens: Integers, first: Integers) -> Integers:
        places, half = np.arange(tokens.shape[1]), self.answer_symbols
        is_new_key = (tokens > 0) & (tokens < half) & (first == places)
        in_form = np.where(places % 2, tokens >= half, is_new_key)
        pairs: Integers = np.logical_and.accumulate(in_form, axis=1).sum(axis=1) // 2
        return pairs

    def labels(self, tokens: Integers) -> Integers:
        first = first_places(tokens)
        end = 2 * self._pairs(tokens, first)[:, None]
        is_query = (first < end) & (first % 2 == 0) & (np.arange(tokens.shape[1]) >= end)
        return np.where(is_query, take(tokens, first + 1), NONE)

    def measure(self, tokens: Integers) -> dict[str, Integers]:
        return super().measure(tokens) | {"pairs": self._pairs(tokens, first_places(tokens))}

    def shortcuts(self, example: Example, rng: np.random.Generator) -> dict[str, Integers]:
        values, count = (
            example.prompt[1 : 2 * int(example.coordinates["pairs"]) : 2],
            len(example.answer),
        )
        return {
            "a random value shown": rng.choice(values, count),
            "the first value": values[:1],
            "the last value": values[-1:],
            # The first keys have the first pick of the early places.
            "the values in order": np.resize(values, count),
        }


class InductionOptions(RecallOptions):
    train_examples: TrainExamples = "fresh"
    """The size of a fixed training set, or "fresh" for new examples at every step."""
    length: Length = 256
    """The tokens of an input."""
    symbols: Symbols = Field(16, ge=3)
    """The size of the vocabulary, with the trigger."""

    def usual_outside(self) -> Changes:
        return super().usual_outside() | {"longest": {"length": 4 * self.length}}


class Induction(RecallTask[InductionOptions]):
    """A trigger stands at a random place and at the end. Name the symbol after the first one.

    4 9 ! 13 2 7 !  ->  13

    From Gu and Dao 2023.
    """

    options_class = InductionOptions
    form = "integers with one ! before one of them, and then another !"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return numbered(self.trigger, "!")

    @property
    def trigger(self) -> int:
        return self.options.symbols - 1

    @property
    def answer_symbols(self) -> int:
        return self.trigger

    def log_inputs(self) -> float:
        others = self.options.length - 2
        return others * math.log(self.answer_symbols) + math.log(others)

    def draw_tokens(
        self, setting: InductionOptions, count: int, rng: np.random.Generator
    ) -> Integers:
        tokens = rng.integers(self.trigger, size=(count, setting.length))
        tokens[np.arange(count), rng.integers(setting.length - 2, size=count)] = self.trigger
        tokens[:, -1] = self.trigger
        return tokens

    def hard_tokens(
        self, setting: InductionOptions, count: int, rng: np.random.Generator
    ) -> dict[str, Integers]:
        found = {}
        for name, place in ("most distant trigger", 0), ("nearest trigger", -3):
            found[name] = tokens = rng.integers(self.trigger, size=(count, setting.length))
            tokens[:, [place, -1]] = self.trigger
        return found

    def labels(self, tokens: Integers) -> Integers:
        labels = np.full_like(tokens, NONE)
        labels[:, -1:] = take(tokens, (tokens == self.trigger).argmax(axis=1, keepdims=True) + 1)
        return labels

    def is_input(self, row: Integers) -> bool:
        places = np.flatnonzero(row == self.trigger).tolist()
        return len(places) == 2 and places[0] + 1 < places[1] == len(row) - 1

    def shortcuts(self, example: Example, rng: np.random.Generator) -> dict[str, Integers]:
        shown = example.prompt[example.prompt != self.trigger]
        return {
            "the last symbol": shown[-1:],
            "the commonest symbol shown": np.bincount(shown).argmax(axis=0, keepdims=True),
        }
