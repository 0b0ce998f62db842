"""The search for an input that a model gets wrong, which it then shrinks to a smallest one."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from outrange.core.examples import Example, Prediction
from outrange.tasks.fair_inputs import FairInputs, Symbols
from outrange.tasks.position_ids import with_position_ids
from outrange.tasks.reshaping import SHAPES
from outrange.verdicts.evidence.base import ModelUnderTest
from outrange.verdicts.splits import score_each

PARENTS, CHILDREN, NEWCOMERS = 16, 96, 32
ROUNDS_OF_A_CLIMB = 12
# After so many rounds with nothing new to ask, few inputs can be left.
MAX_EMPTY_ROUNDS = 4
SHRUNK_AT_ONCE = 32
# Making an input that is then not asked takes about this share of the work of a try.
COST_OF_A_MISS = 0.25


class Try(NamedTuple):
    """An input that the model was asked, and how it did."""

    example: Example
    symbols: Symbols
    prediction: Prediction
    score: float
    """On the task's headline. The answer is wrong if this is under 1."""


@dataclass
class Budget:
    """The work that is left, in tries. It is counted and not timed, so a challenge repeats."""

    tries: float
    tokens_of_a_try: float
    """A longer example counts as more than one try."""
    until: float = 0.0
    """A reading of `time.monotonic` up to which the search goes on, even with no tries left."""

    def spend(self, tokens: int, share: float = 1.0) -> None:
        self.tries -= share * max(tokens / self.tokens_of_a_try, 1)

    @property
    def is_spent(self) -> bool:
        return self.tries <= 0 and time.monotonic() >= self.until


class Search:
    """Asks a model about fair inputs, and keeps the smallest that it gets wrong."""

    def __init__(
        self,
        model: ModelUnderTest,
        inputs: FairInputs,
        samples: Iterable[Sequence[Example]],
        budget: Budget,
    ) -> None:
        self.model, self.inputs, self.task, self.budget = model, inputs, inputs.task, budget
        self.smallest: Try | None = None
        self._asked: set[int] = set()  # hashes, since a long search would fill the memory
        self._parents: list[Try] = []
        sizes = [[len(inputs.symbols(example)) for example in sample] for sample in samples]
        self._end_sizes = sorted({end(own) for own in sizes if own for end in (min, max)})
        self._has_fixed_sizes = all(len(set(own)) <= 1 for own in sizes)

    @property
    def tries(self) -> int:
        """How many different inputs the model was asked."""
        return len(self._asked)

    def ask(self, examples: Sequence[Example]) -> list[Try]:
        """Ask the model about these examples, whatever is left of the budget."""
        if not examples:
            return []
        task, asked = self.task, with_position_ids(self.task, list(examples))
        generate = task.needs_generation or task.headline == "generated_accuracy"
        predictions = self.model.predict(asked, generate)
        scores = score_each(task, [e.without_scratchpad() for e in asked], predictions, True)
        tried = [
            Try(example, self.inputs.symbols(example), prediction, own[task.headline])
            for example, prediction, own in zip(asked, predictions, scores, strict=True)
        ]
        for one in tried:
            self.budget.spend(one.example.length)
            self._asked.add(hash(one.symbols))
            if one.score < 1 and self._is_smaller(one.example, one.symbols):
                self.smallest = one
        hardest = sorted([*tried, *self._parents], key=lambda one: -(one.prediction.loss or 0))
        self._parents = [one for one in hardest if self._is_short(one.symbols)][:PARENTS]
        return tried

    def run(self, rng: np.random.Generator) -> None:
        """Shrink what is known to be wrong, and climb the loss among smaller inputs, by turns."""
        shrunk, rounds, empty = None, 0, 0
        while not self.budget.is_spent and empty < MAX_EMPTY_ROUNDS:
            if self.smallest is not shrunk:
                self._shrink()
                shrunk = self.smallest
                continue
            if (rounds := rounds + 1) % ROUNDS_OF_A_CLIMB == 0:
                self._parents = []
            fresh = self._newcomers(rng) + list(self._new(self._children(rng)))
            fresh = list({example.input: example for example in fresh}.values())
            empty = 0 if self.ask(fresh) else empty + 1

    def _is_short(self, symbols: Symbols) -> bool:
        return self.smallest is None or len(symbols) <= len(self.smallest.symbols)

    def _is_smaller(self, example: Example, symbols: Symbols) -> bool:
        """Order inputs by their length, their answer's, and then by the order of their symbols."""
        if self.smallest is None:
            return True
        best = self.smallest
        sizes = (len(symbols), len(example.answer)), (len(best.symbols), len(best.example.answer))
        if sizes[0] != sizes[1]:
            return sizes[0] < sizes[1]
        return [*map(self._rank, symbols)] < [*map(self._rank, best.symbols)]

    def _rank(self, symbol: str) -> tuple[int, str]:
        return self.task.vocabulary.ids.get(symbol, len(self.task.vocabulary)), symbol

    def _is_worth_asking(self, example: Example) -> bool:
        symbols = self.inputs.symbols(example)
        if hash(symbols) not in self._asked and self._is_smaller(example, symbols):
            return True
        self.budget.spend(example.length, COST_OF_A_MISS)
        return False

    def _new(self, candidates: Iterable[Symbols]) -> Iterator[Example]:
        """Give the examples of those candidates that are fair, new and smaller."""
        met = set[Symbols]()
        for symbols in candidates:
            if self.budget.is_spent:
                return
            has_odd_size = self._has_fixed_sizes and len(symbols) not in self._end_sizes
            if has_odd_size or symbols in met or hash(symbols) in self._asked:
                continue
            met.add(symbols)
            if (example := self.inputs.edited(symbols)) is None:
                self.budget.spend(len(symbols), COST_OF_A_MISS)
            elif self._is_worth_asking(example):
                yield example

    # Climbing.

    def _newcomers(self, rng: np.random.Generator) -> list[Example]:
        """Draw new inputs too, since in some tasks nearly every edit breaks the form."""
        split = self.inputs.splits[rng.integers(len(self.inputs.splits))]
        if self.smallest and rng.random() < 0.5:
            split = self.task.split_of(self.smallest.example) or split
        shape = [*SHAPES.values(), None][rng.integers(len(SHAPES) + 1)]
        return list(filter(self._is_worth_asking, self.inputs.draw(split, NEWCOMERS, rng, shape)))

    def _children(self, rng: np.random.Generator) -> Iterator[Symbols]:
        """Change a span of the hardest inputs. With no loss to go by, those are the latest."""
        parents = [parent.symbols for parent in self._parents]
        for shares in rng.random((CHILDREN if parents else 0, 6)).tolist():
            own, other = (parents[int(share * len(parents))] for share in shares[:2])
            width = int((len(own) + 1) ** shares[2])  # short spans are the likeliest
            start, source = int(shares[3] * (len(own) - width + 1)), int(shares[4] * len(other))
            fills = [
                other[source : source + 1] * width,
                (other[source : source + 2 + source % 3] * width)[:width],
                other[source : source + width],
                own[start : start + width][::-1],
                (),
            ]
            child = own[:start] + fills[int(shares[5] * len(fills))] + own[start + width :]
            if self._is_short(child):
                yield child

    # Shrinking.

    def _shrink(self) -> None:
        while True:
            before = self.smallest
            for smaller in self._shorter, self._plainer:
                while self._step(smaller):
                    pass
            if self.smallest is before:
                return

    def _step(self, smaller: Callable[[Symbols], Iterator[Symbols]]) -> bool:
        """Ask about smaller forms of the smallest wrong input, until one of them is wrong too."""
        before = self.smallest
        assert before is not None
        candidates = self._new(smaller(before.symbols))
        while self.smallest is before and self.ask(list(islice(candidates, SHRUNK_AT_ONCE))):
            pass
        return self.smallest is not before

    def _shorter(self, symbols: Symbols) -> Iterator[Symbols]:
        """Delete one span, or two that may belong together, as the columns of a sum do."""
        size = len(symbols)
        # The tested ranges can have gaps, which only a deletion of the right width gets across.
        ends = [end for end in self._end_sizes if end < size]
        for end in ends:
            yield from (symbols[start : start + end] for start in _starts(size, end))
        across = {(size - end) // parts for end in ends for parts in (1, 2)}
        for width in sorted({*across, *_halves(size), 2, 3} - {0}, reverse=True):
            for start in _starts(size, width):
                stop = start + width
                yield symbols[:start] + symbols[stop:]
                for other in start + size // 2, start + (size + 1) // 2, size - stop:
                    if stop <= other <= size - width:
                        yield symbols[:start] + symbols[stop:other] + symbols[other + width :]

    def _plainer(self, symbols: Symbols) -> Iterator[Symbols]:
        """Put an earlier symbol in the place of a later one: everywhere, and then in one span."""
        used = sorted(set(symbols), key=self._rank)
        first = min(self.task.vocabulary.symbols[0], used[0], key=self._rank)
        for old in used:
            for new in dict.fromkeys([first, *used[: min(used.index(old), 3)]]):
                yield tuple(new if symbol == old else symbol for symbol in symbols)
        for width in _halves(len(symbols)):
            for start in range(0, len(symbols) - width + 1, width):
                yield symbols[:start] + (first,) * width + symbols[start + width :]


def _halves(size: int) -> list[int]:
    return [size >> times for times in range(1, size.bit_length())]


def _starts(size: int, width: int) -> list[int]:
    """List places for a span of this width that overlap by half, with the last that fits."""
    return [*range(0, size - width, max(width // 2, 1)), size - width] if width <= size else []
