"""What a program's outputs are like on the lengths that a task trains and tests on."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np

from outrange.core.randomness import derive_rng
from outrange.rasp.interpreter import Interpreter
from outrange.rasp.language import Program, Semantics
from outrange.rasp.operations import Values

Lengths = tuple[int, int]
"""The shortest and the longest."""

TRAIN_EXAMPLES = 10_000
TEST_EXAMPLES = 1_000


@lru_cache(maxsize=8)
def _sample(purpose: str, lengths: Lengths, count: int, semantics: Semantics) -> list[Interpreter]:
    """For each length, an equal share of `count` fair binary strings."""
    every = range(lengths[0], lengths[1] + 1)
    share = -(-count // len(every))
    strings = (derive_rng(0, purpose, n).integers(0, 2, (n, share), np.int8) for n in every)
    return [Interpreter(group, semantics) for group in strings]


class Outputs:
    """A program's outputs on a fixed sample of its training lengths, whatever a run's seed."""

    def __init__(self, program: Program, semantics: Semantics, lengths: Lengths) -> None:
        self.program, self.semantics = program, semantics
        sample = _sample("rasp/train", lengths, TRAIN_EXAMPLES, semantics)
        self._groups = [group.run(program) for group in sample]

    @cached_property
    def _hashes(self) -> list[Values]:
        """For each length, one number for each whole output."""
        weights = derive_rng(0, "output hash").integers(-(2**63), 2**63, len(self._groups[-1]))
        return [np.einsum("p,pe->e", weights[: len(group)], group) for group in self._groups]

    @cached_property
    def values(self) -> Values:
        """Every integer that occurs, in order."""
        return np.unique(np.concatenate([_occurring(group) for group in self._groups]))

    @property
    def entropy(self) -> float:
        """Shannon's, in bits, over whole output sequences."""
        times = np.concatenate([np.unique_counts(hashes).counts for hashes in self._hashes])
        shares = times / times.sum()
        return round(float(shares @ np.log2(1 / shares)), 4)

    @property
    def length_only(self) -> bool:
        """Whether inputs of one length all give one output."""
        return all((group == group[:, :1]).all() for group in self._groups)

    @property
    def digest(self) -> bytes:
        """Equal for programs that the training sample cannot tell apart."""
        return hashlib.sha256(np.concatenate(self._hashes).data).digest()

    def needs_unseen(self, ranges: Iterable[Lengths]) -> bool:
        longest_first = sorted(ranges, reverse=True)  # the likeliest to end the search
        return any(unseen.any() for lengths in longest_first for unseen in self._unseen(lengths))

    def _unseen(self, lengths: Lengths) -> Iterator[Values]:
        for group in reversed(_sample("rasp/test", lengths, TEST_EXAMPLES, self.semantics)):
            unseen = np.isin(group.run(self.program), self.values, invert=True)
            yield np.asarray(unseen.any(axis=0))


def _uneven_strings(length: int, count: int) -> Values:
    """From all zeros to all ones, for the outputs that fair strings give only rarely."""
    draws = derive_rng(0, "rasp/uneven", length).random((length, count))
    return (draws < np.linspace(0, 1, count)).astype(np.int8)


def reachable_values(program: Program, semantics: Semantics, lengths: Lengths) -> list[int]:
    """The integers that training on these lengths may show, by a sample wider than it."""
    every = range(lengths[0], lengths[1] + 1)
    share = max(2, TRAIN_EXAMPLES // len(every))
    rare = [Interpreter(_uneven_strings(n, share), semantics).run(program) for n in every]
    common = Outputs(program, semantics, lengths).values
    values: list[int] = np.unique(np.concatenate([common, *map(_occurring, rare)])).tolist()
    return values


def check_overflow(program: Program, semantics: Semantics, length: int) -> None:
    """Raise now what would most likely be raised after hours of training."""
    if may_overflow(program, length):
        Interpreter(_uneven_strings(length, 32), semantics).run(program)


def may_overflow(program: Program, length: int) -> bool:
    """False proves that no binary input of up to this length overflows."""
    return _bound(program, length) >= 2**63


def _bound(program: Program, length: int) -> int:
    """On the magnitude of the program's values. One of 2**63 carries over from any part."""
    bounds = [_bound(argument, length) for argument in program.arguments]
    if max(bounds, default=0) >= 2**63:
        return 2**63
    match program.word:
        case "indices" | "sel_width":
            return length
        case "tok_map" | "seq_map":
            is_product = program.arguments[-1].word == "multiply"
            return bounds[0] * bounds[1] if is_product else bounds[0] + bounds[1]
        case "kqv":
            return bounds[2]
    return 1


def _occurring(values: Values) -> Values:
    if values.itemsize > 2:
        return np.unique(values)
    low = int(values.min())  # counting is several times quicker than sorting
    return np.flatnonzero(np.bincount(values.ravel().astype(np.intp) - low)) + low
