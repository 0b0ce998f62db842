"""Word problems of finite groups, in which an element is a number and 0 is the identity."""

import math
import re
from functools import cached_property, reduce
from itertools import combinations, permutations
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from outrange.core.errors import InputError, shorten
from outrange.core.options import NotInRunName
from outrange.tasks.base import TrainExamples
from outrange.tasks.length.base import Integers, LengthOptions, Lengths, LengthTask

MAX_ORDER = 2048
_MAX_DEGREE = 7  # A7 is past the limit already


def _respelled(name: str) -> str:
    """Spell a group's name in one way, so that spacing cannot change a run's name."""
    return "x".join(f"{letter}{size}" for letter, size in _factors_of(name))


class WordProblemOptions(LengthOptions):
    train_examples: TrainExamples = "fresh"
    """The size of a fixed training set, or "fresh" for new examples at every step."""
    train_lengths: Lengths = (1, 32)
    """The shortest and the longest length of `train`, `val` and `id`."""
    test_lengths: Annotated[tuple[Lengths, ...], NotInRunName] = ((33, 64), (65, 128), (129, 512))
    """A list of [shortest, longest]. Each is a split, named as in 33-64."""
    group: Annotated[str, AfterValidator(_respelled)] = "S3"
    """A cyclic group such as Z2 or Z5, a group of permutations such as S3, S4, A5 or S5, or a
    product such as A5xZ2. A5 and S5 are not solvable, which is the hard case."""


class WordProblem(LengthTask[WordProblemOptions]):
    """Each token is an element of a group, and its label is the product of all up to it.

    1 2 3 5  ->  1 3 4 1
    3 4 1  ->  3 2 3  with group = "Z5"

    Permutations are numbered from 0 in lexicographic order, and the earlier one is applied first.
    Labels are never fed back: with the one before, a label would take one lookup in a table.

    From Merrill et al. 2024.
    """

    options_class = WordProblemOptions
    form = "each-token"

    @cached_property
    def table(self) -> Integers:
        return _multiplication_table(self.options.group)

    @property
    def alphabet(self) -> int:
        return len(self.table)

    def answers(self, inputs: Integers) -> Integers:
        products, covered = inputs, 1
        while covered < inputs.shape[1]:  # each round doubles the stretch that a product covers
            products[:, covered:] = self.table[products[:, :-covered], products[:, covered:]]
            covered *= 2
        return products


def _factors_of(name: str) -> list[tuple[str, int]]:
    """Read the letter and the number of each factor of a name such as A5xZ2."""
    parts = [re.fullmatch(r"\s*([ZSA])([1-9][0-9]{0,8})\s*", p) for p in re.split("_x_|[x×]", name)]
    factors = [(part[1], int(part[2])) for part in parts if part]
    if len(factors) < len(parts) or min(map(_order, factors)) < 2:
        raise InputError(
            f"{shorten(name)!r} is not a group of two or more elements. Write a cyclic group as "
            "Z5, a symmetric one as S3, an alternating one as A5, and a product as A5xZ2."
        )
    if math.prod(map(_order, factors)) > MAX_ORDER:
        raise InputError(
            f"{shorten(name)} has over {MAX_ORDER:,} elements. Choose a smaller group."
        )
    return factors


def _order(factor: tuple[str, int]) -> int:
    letter, size = factor
    if letter == "Z":
        return size
    return math.factorial(min(size, _MAX_DEGREE)) // (2 if letter == "A" else 1)


def _multiplication_table(name: str) -> Integers:
    """Make the table whose entry [g, h] is g and then h. A product's first factor counts most."""
    return reduce(_product, [_table(*factor) for factor in _factors_of(name)])


def _table(letter: str, size: int) -> Integers:
    if letter == "Z":
        return np.add.outer(np.arange(size), np.arange(size)) % size
    elements = np.array([p for p in permutations(range(size)) if letter == "S" or _is_even(p)])
    # Read as digits, the permutations are in rising order.
    weights = size ** np.arange(size)[::-1]
    products = np.stack([elements[:, first] @ weights for first in elements])
    return np.searchsorted(elements @ weights, products)


def _is_even(permutation: tuple[int, ...]) -> bool:
    return sum(a > b for a, b in combinations(permutation, 2)) % 2 == 0


def _product(first: Integers, second: Integers) -> Integers:
    pairs = first[:, None, :, None] * len(second) + second[None, :, None, :]
    return pairs.reshape(len(first) * len(second), -1)
