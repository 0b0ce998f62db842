"""Modular addition, as in Power et al. 2022: learn the whole table of sums from a part of it.

40 12 =  ->  5
"""

import numpy as np
from pydantic import Field

import outrange


class ModularOptions(outrange.TaskOptions):
    modulus: int = Field(47, ge=10, le=1000)
    """The numbers run from 0 up to this one, which is left out."""
    train_share: float = Field(0.65, ge=0.1, le=0.9)
    """The share of all pairs that is trained on. The rest is split between val and id."""


class ModularAddition(outrange.TokenTask):
    options_class = ModularOptions
    outside_splits = ()  # every number is in range, and only the pairs are new

    def __init__(self, options):
        super().__init__(options)
        # A pair stands for both of its orders, or training would give away half of the tests.
        pairs = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(options.modulus)))
        train, rest = np.split(pairs, [round(options.train_share * len(pairs))])
        self.pairs = {"train": train, "val": rest[::2], "id": rest[1::2]}
        self.symbols = outrange.Vocabulary.of([*range(options.modulus), "="])

    @property
    def vocabulary(self):
        return self.symbols

    def draw(self, split, count, rng):
        pairs = rng.permuted(rng.choice(self.pairs[split], count), axis=1)
        return [self.solve(f"{a} {b} =") for a, b in pairs]

    def solve(self, text):
        numbers = list(self.tokens(text))[:-1]
        if len(numbers) != 2 or not all(map(str.isdigit, numbers)) or not text.endswith("="):
            raise outrange.InputError(f"{text!r} is not an input. Write one like 4 2 =.")
        return self.fed_back(text, [sum(map(int, numbers)) % self.options.modulus])

    def split_of(self, example):
        return "id"
