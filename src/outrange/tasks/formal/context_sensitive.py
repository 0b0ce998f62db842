"""The context-sensitive tasks of the Chomsky suite (Delétang et al. 2023), which need a tape."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from outrange.core.examples import Example, Prediction
from outrange.tasks.baselines import Baselines
from outrange.tasks.formal.chomsky import BITS, DIGITS, ChomskyTask, malformed
from outrange.tasks.length.addition import long_carry
from outrange.tasks.length.base import Integers

HIDDEN, FILLER = 2, 3  # of missing-duplicate
OPERATOR = 2  # between two binary numbers


class DuplicateString(ChomskyTask):
    """The bits twice.

    01  ->  0101

    From Delétang et al. 2023.
    """

    input_names = BITS

    def answers(self, inputs: Integers) -> Integers:
        return inputs[:, self.sources(inputs[0])]

    def sources(self, values: Integers) -> list[int]:
        return 2 * [*range(len(values))]


class MissingDuplicate(ChomskyTask):
    """Some bits stand twice, with one place hidden by ?. The answer is the hidden bit.

    101?_  ->  0

    _ fills an odd length. The only input of length 1 is 1, and so is its answer.

    From Delétang et al. 2023.
    """

    input_names = BITS + "?_"
    answer_names = BITS
    # It is right on every input, so as a baseline it would leave no verdict.
    remark = "The answer is also the parity of the visible ones, which takes no search for a copy."

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        if length == 1:
            return np.ones((count, 1), np.int64)
        half = length // 2
        bits = rng.integers(2, size=(count, half))
        inputs = np.hstack([bits, bits, np.full((count, length % 2), FILLER)])
        inputs[np.arange(count), rng.integers(2 * half, size=count)] = HIDDEN
        return inputs

    def log_chance(self, inputs: Integers) -> float:
        half = int(inputs.shape[1]) // 2
        return -half * math.log(2) - math.log(max(2 * half, 1))

    def length_of(self, values: Integers) -> int:
        half = len(values) // 2
        first, second, rest = np.split(values, [half, 2 * half])
        is_doubled = (
            (first != second).sum() == (values == HIDDEN).sum() == 1
            and (rest == FILLER).all()
            and FILLER not in values[: 2 * half]
        )
        if not is_doubled and values.tolist() != [1]:
            raise malformed("bits twice with one ?, and _ if the length is odd, as in 101?_")
        return len(values)

    def answers(self, inputs: Integers) -> Integers:
        ones: Integers = (inputs == 1).sum(axis=1, keepdims=True)
        return ones % 2


class OddsFirst(ChomskyTask):
    """The bits at places 1, 3 and so on, and then those at 0, 2 and so on.

    01001  ->  10001

    From Delétang et al. 2023.
    """

    input_names = BITS

    def answers(self, inputs: Integers) -> Integers:
        return inputs[:, self.sources(inputs[0])]

    def sources(self, values: Integers) -> list[int]:
        return [*range(1, len(values), 2), *range(0, len(values), 2)]


class BinaryOperation(ChomskyTask):
    """Two positive numbers with an operator between them. Below length 3 there is one number."""

    answer_names = BITS
    end_mark = "#"

    @abstractmethod
    def of_two(self, first: int, second: int) -> int: ...

    @abstractmethod
    def of_one(self, number: int, length: int) -> list[int]:
        """Give the answer's bits for an input of one number."""

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        if length < 3:
            return rng.integers(2**length - 1, size=(count, 1)) >> np.arange(length) & 1
        places, cuts = np.arange(length), rng.integers(1, length - 1, size=(count, 1))
        inputs, rows = np.empty((count, length), np.int64), np.arange(count)
        redrawn = np.ones((count, length), bool)
        while len(rows):  # until neither number is zero
            bits = np.where(redrawn, rng.integers(2, size=redrawn.shape), inputs[rows])
            before, after = places < cuts[rows], places > cuts[rows]
            redrawn = (before & ~(bits & before).any(axis=1, keepdims=True)) | (
                after & ~(bits & after).any(axis=1, keepdims=True)
            )
            inputs[rows], again = bits, redrawn.any(axis=1)
            rows, redrawn = rows[again], redrawn[again]
        return np.where(places == cuts, OPERATOR, inputs)

    def log_chance(self, inputs: Integers) -> float:
        """Give the chance of the likeliest input, in which one number is a single bit."""
        free = max(int(inputs.shape[1]) - 2, 1)
        return -free * math.log(2) - math.log(free)

    def length_of(self, values: Integers) -> int:
        cuts = np.flatnonzero(values == OPERATOR).tolist()
        if not (len(cuts) == 1 and 0 < cuts[0] < len(values) - 1) and (cuts or len(values) >= 3):
            raise malformed(f"two binary numbers, as in 01{self.input_names[OPERATOR]}110")
        return len(values)

    def could_draw(self, example: Example) -> bool:
        values = self.values_of(example)
        if len(values) < 3:
            return 0 in values
        cut = values.index(OPERATOR)
        return 1 in values[:cut] and 1 in values[cut:]

    def answers(self, inputs: Integers) -> list[list[int]]:
        numbers, length = _numbers_of(inputs == 1), inputs.shape[1]
        if length < 3:
            return [self.of_one(number, length) for number in numbers]
        cuts = (inputs == OPERATOR).argmax(axis=1).tolist()
        return [
            _bits_of(self.of_two(both % (1 << cut), both >> (cut + 1)), 1)
            for both, cut in zip(numbers, cuts, strict=True)
        ]


class BinaryAddition(BinaryOperation):
    """The sum of two binary numbers. All three have their low bit first.

    01+110  ->  101#

    Below length 3 the input is one number, and the answer is that number.

    From Delétang et al. 2023.
    """

    input_names = BITS + "+"

    def longest_answer(self, length: int) -> int:
        return length

    def hard_inputs(self, split: str, count: int, rng: np.random.Generator) -> dict[str, list[str]]:
        """Write sums whose carry runs far."""
        texts = []
        for length in rng.choice(self._lengths(split), count).tolist():
            if length >= 3:
                first, second = long_carry(length // 2, 2, True, rng)
                texts += self._typed(np.array([[*first, OPERATOR, *second][:length]]))
        return {"long carries": texts}

    def of_two(self, first: int, second: int) -> int:
        return first + second

    def of_one(self, number: int, length: int) -> list[int]:
        return _bits_of(number, 1)


class BinaryMultiplication(BinaryOperation):
    """The product of two binary numbers. All three have their low bit first.

    01*110  ->  011#

    Below length 3 the input is one number, and the answer is one zero fewer than its length.

    From Delétang et al. 2023.
    """

    input_names = BITS + "*"

    def longest_answer(self, length: int) -> int:
        return length - 1

    def of_two(self, first: int, second: int) -> int:
        return first * second

    def of_one(self, number: int, length: int) -> list[int]:
        return [0] * (length - 1)


class ComputeSqrt(ChomskyTask):
    """The square root, rounded down, in half as many bits. Both numbers have their high bit first.

    01010  ->  011

    From Delétang et al. 2023.
    """

    input_names = BITS

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        inputs = super().draw_inputs(length, count, rng)
        while len(zeros := np.flatnonzero(~inputs.any(axis=1))):
            inputs[zeros] = super().draw_inputs(length, len(zeros), rng)
        return inputs

    def could_draw(self, example: Example) -> bool:
        return any(self.values_of(example))

    def answers(self, inputs: Integers) -> list[list[int]]:
        size = (inputs.shape[1] + 1) // 2
        return [_bits_of(math.isqrt(number), size)[::-1] for number in _numbers_of(inputs[:, ::-1])]


class BucketSort(ChomskyTask):
    """The digits in rising order.

    3103  ->  0133

    A long answer has nearly the same shape for every input. So a guess from the length alone gets
    90% of the tokens right, which the paper counts as solved.

    From Delétang et al. 2023.
    """

    input_names = DIGITS

    def answers(self, inputs: Integers) -> Integers:
        return np.sort(inputs, axis=1)

    def sources(self, values: Integers) -> list[int]:
        places: list[int] = values.argsort(kind="stable").tolist()
        return places

    def baselines(self, examples: Sequence[Example]) -> Baselines:
        lengths = [int(example.coordinates["length"]) for example in examples]
        likeliest = {length: _likeliest_digits(length) for length in set(lengths)}
        blind = map(self._with_digits, examples, map(likeliest.__getitem__, lengths))
        found = {"likeliest digits, without reading the input": [Prediction(t, t) for t in blind]}
        if self.is_fed_back:
            digits = ([t for t in self.tokens(e.target) if t in DIGITS] for e in examples)
            late = map(self._with_digits, examples, ([DIGITS[0], *own] for own in digits))
            found["the previous true token"] = [Prediction(text) for text in late]
        return super().baselines(examples) | found

    def _with_digits(self, example: Example, digits: Sequence[str]) -> str:
        """Give the target with these digits in place of its own. Anchors are given for free."""
        rest = iter(digits)
        tokens = self.tokens(example.target)
        return self.separator.join([next(rest) if token in DIGITS else token for token in tokens])


def _likeliest_digits(length: int) -> list[str]:
    """Give the likeliest digit at each place of a sorted string."""
    # The digit at place i is at most d if more than i of the digits are.
    at_most = bdtrc(np.arange(length)[:, None], length, np.linspace(0, 1, len(DIGITS) + 1))
    return [DIGITS[digit] for digit in np.diff(at_most).argmax(axis=1).tolist()]


def _numbers_of(bits: NDArray[np.int64 | np.bool_]) -> list[int]:
    """Read each row as a number, low bit first."""
    return [int.from_bytes(row, "little") for row in np.packbits(bits, axis=1, bitorder="little")]


def _bits_of(number: int, at_least: int = 0) -> list[int]:
    return [number >> place & 1 for place in range(max(number.bit_length(), at_least))]
