"""Word problems, against SymPy's permutations and plain sums."""

from itertools import accumulate, permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.combinatorics import Permutation

import outrange
from outrange.tasks.checks import check_contract


def elements_of(factor):
    letter, size = factor[0], int(factor[1:])
    if letter == "Z":  # as rotations
        return [Permutation([(i + turn) % size for i in range(size)]) for turn in range(size)]
    every = [Permutation(list(order)) for order in sorted(permutations(range(size)))]
    return [one for one in every if letter == "S" or one.is_even]


@pytest.mark.parametrize(
    ("group", "order"),
    [
        ("Z2", 2),
        ("Z5", 5),
        ("Z60", 60),
        ("S3", 6),
        ("S4", 24),
        ("A5", 60),
        ("S5", 120),
        ("A4xZ5", 60),
        ("Z2xS3xZ3", 36),
    ],
)
@settings(max_examples=8)
@given(length=st.integers(1, 70), seed=st.integers(0, 2**32))
def test_each_label_is_the_product_so_far(group, order, length, seed):
    options = {"group": group, "train_lengths": [length, length], "test_lengths": []}
    task = outrange.make_task("word-problem", options)
    elements = list(product(*map(elements_of, group.split("x"))))
    assert len(elements) == len(task.vocabulary) == order
    (example,) = task.draw("train", 1, np.random.default_rng(seed))
    word = [elements[int(token)] for token in example.input.split()]
    # SymPy's p * q applies p first.
    products = accumulate(word, lambda g, h: tuple(p * q for p, q in zip(g, h, strict=True)))
    assert [elements[int(token)] for token in example.target.split()] == list(products)
    assert example.label_positions.tolist() == list(range(length))
    assert task.spell(example.given) == example.input
    assert task.solve(example.input) == example


def test_it_passes_the_checks_of_a_users_task():
    task = outrange.make_task("word-problem", {"group": "A5", "test_lengths": [[33, 40]]})
    check_contract(task)


@pytest.mark.parametrize("group", ["A5 x Z2", "A5×Z2", "A5_x_Z2"])
def test_a_products_spelling_does_not_matter(group):
    assert outrange.make_task("word-problem", {"group": group}).options.group == "A5xZ2"


@pytest.mark.parametrize(
    ("group", "message"),
    [
        *((name, "is not a group") for name in ["", "Q8", "Z1", "Z0", "A2", "S3x", "Z-5"]),
        *((name, "over 2,048 elements") for name in ["S7", "S999999999", "Z2049", "S5xS4"]),
    ],
)
def test_a_bad_group_is_refused(group, message):
    with pytest.raises(outrange.InputError, match=message):
        outrange.make_task("word-problem", {"group": group})
