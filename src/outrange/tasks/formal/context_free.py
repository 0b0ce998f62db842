"""The context-free tasks of the Chomsky suite (Delétang et al. 2023), which need one stack."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from outrange.core.examples import Example
from outrange.tasks.formal.chomsky import BITS, DIGITS, MODULUS, ChomskyTask, malformed
from outrange.tasks.length.base import Integers

POP, PUSH_ZERO, PUSH_ONE = 2, 3, 4

# Expressions are modulo 5, and every operation has its own brackets.
SYMBOLS = DIGITS + "()+-"
OPEN, CLOSE, PLUS, MINUS, TIMES = range(MODULUS, MODULUS + 5)
_DIGIT, _OPERATOR = -1, -2  # places that are filled in once the shape is drawn
_SHORT = {
    1: [_DIGIT],
    2: [MINUS, _DIGIT],
    3: [OPEN, _DIGIT, CLOSE],
    4: [OPEN, MINUS, _DIGIT, CLOSE],
}
_ALL_OPERATORS = (PLUS, MINUS, TIMES)
_ADDITIVE_OPERATORS = (PLUS, MINUS)
UNKNOWN, EQUALS = len(SYMBOLS), len(SYMBOLS) + 1


class StackManipulation(ChomskyTask):
    """A stack of bits, bottom first, and then actions: p pops, a pushes 0 and b pushes 1.

    The answer is the final stack, top first. Popping an empty stack does nothing.

    011pa  ->  010#

    From Delétang et al. 2023.
    """

    input_names = BITS + "pab"
    answer_names = BITS
    end_mark = "#"

    def longest_answer(self, length: int) -> int:
        return length

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        sizes = rng.integers(1, max(length, 2), size=(count, 1))
        bits = rng.integers(2, size=(count, length))
        actions = rng.integers(POP, PUSH_ONE + 1, size=(count, length))
        return np.where(np.arange(length) < sizes, bits, actions)

    def log_chance(self, inputs: Integers) -> NDArray[np.float64]:
        choices: NDArray[np.float64] = np.log(2 + (inputs >= POP)).sum(axis=1)
        return -choices - math.log(max(inputs.shape[1] - 1, 1))

    def length_of(self, values: Integers) -> int:
        if (np.diff((values >= POP).astype(int)) < 0).any():
            raise malformed("bits, and then the actions p, a and b, as in 011pa")
        return len(values)

    def could_draw(self, example: Example) -> bool:
        values = self.values_of(example)
        return values[0] < POP and (len(values) == 1 or values[-1] >= POP)

    def answers(self, inputs: Integers) -> list[list[int]]:
        return [_final_stack(row)[::-1] for row in inputs.tolist()]


def _final_stack(row: list[int]) -> list[int]:
    stack = []
    for symbol in row:
        if symbol != POP:
            stack.append(symbol % PUSH_ZERO)
        elif stack:
            stack.pop()
    return stack


class ReverseString(ChomskyTask):
    """The bits backward.

    011  ->  110

    From Delétang et al. 2023.
    """

    input_names = BITS

    def answers(self, inputs: Integers) -> Integers:
        return inputs[:, self.sources(inputs[0])]

    def sources(self, values: Integers) -> list[int]:
        return [*reversed(range(len(values)))]


class ModularArithmeticBrackets(ChomskyTask):
    """The value of an expression modulo 5. Every +, - and * has its own brackets.

    ((2)*-4)  ->  2

    From Delétang et al. 2023.
    """

    input_names = SYMBOLS + "*"
    answer_names = DIGITS

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        return _draw_expressions(length, count, _ALL_OPERATORS, rng)

    def log_chance(self, inputs: Integers) -> NDArray[np.float64]:
        return _log_chance(inputs, _ALL_OPERATORS)

    def length_of(self, values: Integers) -> int:
        if not _is_expression(_text(values, self.input_names)):
            raise malformed("an expression with each operation in brackets, as in ((2)*-4)")
        return len(values)

    def could_draw(self, example: Example) -> bool:
        return _has_drawn_shape("".join(self.input_symbols(example)))

    def answers(self, inputs: Integers) -> list[list[int]]:
        return [[_value(row)] for row in inputs.tolist()]


class SolveEquation(ChomskyTask):
    """The digit x for which an equation holds modulo 5. Every + and - has its own brackets.

    (x-3)=4  ->  2

    Below length 3 the input is zeros, and the answer is 0.

    From Delétang et al. 2023.
    """

    input_names = SYMBOLS + "x="
    answer_names = DIGITS

    def draw_inputs(self, length: int, count: int, rng: np.random.Generator) -> Integers:
        if length < 3:
            return np.zeros((count, length), np.int64)
        left = _draw_expressions(length - 2, count, _ADDITIVE_OPERATORS, rng)
        right = [[EQUALS, _value(row)] for row in left.tolist()]
        # x takes the first digit from a random place on, wrapping around.
        distances = (np.arange(length - 2) - rng.integers(length - 2, size=(count, 1))) % (
            length - 2
        )
        left[np.arange(count), np.where(left < MODULUS, distances, length).argmin(axis=1)] = UNKNOWN
        return np.hstack([left, right])

    def log_chance(self, inputs: Integers) -> NDArray[np.float64] | float:
        # The right side stands in for the digit that x hides.
        return _log_chance(inputs, _ADDITIVE_OPERATORS) if inputs.shape[1] >= 3 else 0.0

    def length_of(self, values: Integers) -> int:
        text = _text(values, self.input_names)
        left, _, right = text.partition("=")
        is_equation = left.count("x") == 1 and right in set(DIGITS)
        is_sound = is_equation and _is_expression(left.replace("x", "0"))
        if not is_sound and text not in ("0", "00"):
            raise malformed("an expression with one x, then = and a digit, as in (x-3)=4")
        return len(values)

    def could_draw(self, example: Example) -> bool:
        text = "".join(self.input_symbols(example))
        return len(text) < 3 or _has_drawn_shape(text[:-2].replace("x", "0"))

    def answers(self, inputs: Integers) -> list[list[int]]:
        if inputs.shape[1] < 3:
            return [[0]] * len(inputs)
        left = inputs[:, :-2]
        at_zero, at_one = (
            np.array([*map(_value, np.where(left == UNKNOWN, x, left).tolist())]) for x in (0, 1)
        )
        # x is added or subtracted, so its factor is its own inverse.
        solved = (inputs[:, -1] - at_zero) * (at_one - at_zero) % MODULUS
        return [[x] for x in solved.tolist()]


def _draw_expressions(
    length: int, count: int, operators: Sequence[int], rng: np.random.Generator
) -> Integers:
    """Draw expressions. From length 5 on, one joins two others, cut anywhere that fits."""
    # An operation takes 3 symbols, and brings at least one more digit.
    shares = iter(rng.random(count * (length // 4)).tolist())
    symbols: list[int] = []

    def write(size: int) -> None:
        if size in _SHORT:
            symbols.extend(_SHORT[size])
            return
        first = 1 + int(next(shares) * (size - 4))
        symbols.append(OPEN)
        write(first)
        symbols.append(_OPERATOR)
        write(size - 3 - first)
        symbols.append(CLOSE)

    for _ in range(count):
        write(length)
    rows = np.array(symbols, np.int64).reshape(count, length)
    digits, signs = (
        rng.integers(MODULUS, size=rows.shape),
        rng.integers(len(operators), size=rows.shape),
    )
    return np.where(
        rows == _DIGIT, digits, np.where(rows == _OPERATOR, np.take(operators, signs), rows)
    )


def _log_chance(rows: Integers, operators: Sequence[int]) -> NDArray[np.float64]:
    """Give each row's chance among those of its shape, so that no likely row is held apart."""
    digits: Integers = (rows < MODULUS).sum(axis=1)
    return -digits * math.log(MODULUS) - (digits - 1) * math.log(len(operators))


def _has_drawn_shape(text: str) -> bool:
    """Say whether a minus, or a bracket with no operation, stands only around a digit."""
    part = r"(?:E|-?\d|\(-?\d\))"
    joined = 1
    while joined:
        text, joined = re.subn(rf"\({part}[-+*]{part}\)", "E", text)
    return bool(re.fullmatch(part, text))


def _is_expression(text: str) -> bool:
    """Say whether text is an expression, in one pass that reduces each whole part to a digit."""
    stack = bytearray()
    for symbol in text:
        stack += b"0" if symbol in DIGITS else symbol.encode()
        for whole in b"(0)", b"(0+0)", b"(0-0)", b"(0*0)":
            if stack.endswith(whole):
                stack[-len(whole) :] = b"0"
        while stack.endswith(b"-0") and not stack.endswith(b"0-0"):
            del stack[-2]
    return stack == b"0"


def _value(row: Sequence[int]) -> int:
    # Within the open bracket: the left operand, the operator, and the sign of the next operand.
    left: int | None = None
    operator: int | None = None
    sign, outer = 1, []
    for symbol in row:
        if symbol == OPEN:
            outer.append((left, operator, sign))
            left, operator, sign = None, None, 1
        elif symbol > CLOSE:
            if left is None or operator is not None:
                sign = -sign
            else:
                operator = symbol
        else:
            operand = symbol
            if symbol == CLOSE:
                operand, (left, operator, sign) = left or 0, outer.pop()
            operand, sign = sign * operand, 1
            if left is None:
                left = operand
            elif operator == TIMES:
                left = left * operand % MODULUS
            else:
                left += operand if operator == PLUS else -operand
    return (left or 0) % MODULUS


def _text(values: Integers, names: Sequence[str]) -> str:
    return "".join([names[value] for value in values.tolist()])
