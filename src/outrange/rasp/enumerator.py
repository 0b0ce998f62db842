"""Enumerates programs bottom up, keeping one smallest program for each behavior."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError
from outrange.core.randomness import derive_rng
from outrange.rasp import operations
from outrange.rasp.language import (
    CONSTANTS,
    OPERATORS,
    PREDICATES,
    REDUCTIONS,
    WORDS,
    Program,
    Semantics,
    check_semantics,
)
from outrange.rasp.operations import Selector, Values

LONG_LENGTHS = (30, 21, 15, 10)

Measure = Literal["depth", "size"]

MAX_LEVEL = {"depth": 3, "size": 17}
MAX_PROBE_LENGTH = 8
MAX_LONG_PROBES = 64
# Values in one batch of candidates: enough to hide Python, and few enough to stay in the cache.
_BATCH_VALUES = 2**20
_LEAVES = {word: Program(word) for word, signature in WORDS.items() if not signature.parameters}
# What each word adds to its sequence operands: to the deepest one's depth, and to their sizes' sum.
_OVERHEAD = {
    "depth": {"tok_map": 1, "seq_map": 1, "sel_width": 2, "kqv": 1},
    "size": {"tok_map": 3, "seq_map": 2, "sel_width": 3, "kqv": 4},
}
_OPERANDS = {"tok_map": 1, "seq_map": 2, "sel_width": 2, "kqv": 3}


class Probes:
    """Holds the inputs on which programs are told apart.

    They are every binary string up to `length`, and `long` seeded random ones. A behavior is a
    program's outputs on all of them, end to end in one column.
    """

    def __init__(self, length: int, long: int, seed: int) -> None:
        strings = {n: list(product((0, 1), repeat=n)) for n in range(1, length + 1)}
        for number in range(long):
            n, rng = LONG_LENGTHS[number % len(LONG_LENGTHS)], derive_rng(seed, "probes", number)
            # Strings of uneven density reach the counts that fair coins almost never give.
            strings.setdefault(n, []).append(tuple(rng.random(n) < rng.random()))
        groups = [np.array(group, np.int8).T for group in strings.values()]
        self._shapes = [group.shape for group in groups]
        self._cuts = np.cumsum([group.size for group in groups])[:-1]
        self.inputs = self.join([group[..., None] for group in groups])
        rng = derive_rng(0, "behavior hash")
        self._weights = rng.integers(-(2**63), 2**63, len(self.inputs), np.int64)

    def split(self, behaviors: Values) -> list[Values]:
        """For each length, positions × probes × programs."""
        parts = np.split(behaviors, self._cuts)
        return [part.reshape(*shape, -1) for part, shape in zip(parts, self._shapes, strict=True)]

    def join(self, groups: list[Values]) -> Values:
        return np.concatenate([group.reshape(-1, group.shape[-1]) for group in groups])

    def hashes(self, behaviors: Values) -> list[int]:
        """A random linear hash mod 2**64, which is the same whatever the integer type."""
        hashes: list[int] = np.einsum("v,vp->p", self._weights, behaviors).tolist()
        return hashes


@dataclass(frozen=True)
class Enumeration:
    """Holds the programs that `enumerate_programs` found, with the settings of the search.

    Attributes:
        by: Whether the search went by "depth" or by "size".
    """

    by: Measure
    semantics: Semantics
    """The semantics that the programs ran under: "causal" or "thesis"."""
    probe_length: int
    """The probes were all binary strings up to this length."""
    long_probes: int
    """How many longer random strings were probes too."""
    seed: int
    """The seed that drew those strings."""
    counts: list[int]
    """New programs at depth (or size) 1, 2, and so on."""
    by_behavior: Mapping[int, Program] = field(repr=False)
    """Each program by a hash of its outputs on the probes."""

    @property
    def programs(self) -> list[Program]:
        """One program for each behavior."""
        return list(self.by_behavior.values())


def enumerate_programs(
    *,
    max_depth: int | None = None,
    max_size: int | None = None,
    semantics: str = "causal",
    probe_length: int = 5,
    long_probes: int = 16,
    seed: int = 0,
) -> Enumeration:
    """Finds one RASP-L program for each behavior on some probe inputs, up to a depth or a size.

    Args:
        max_depth: The greatest depth, up to 3. Give either this or `max_size`.
        max_size: The greatest number of nodes, up to 17.
        semantics: "causal" or "thesis", as in `run_program`.
        probe_length: Every binary string of up to this length is a probe.
        long_probes: How many longer, random strings are probes too.
        seed: Draws the longer strings.
    """
    by, last = _goal(max_depth, max_size)
    if not 1 <= probe_length <= MAX_PROBE_LENGTH:
        raise InputError(f"the probe length is {probe_length}. Give 1 to {MAX_PROBE_LENGTH}.")
    if not 0 <= long_probes <= MAX_LONG_PROBES:
        raise InputError(f"cannot use {long_probes} long probes. Give 0 to {MAX_LONG_PROBES}.")
    search = _Search(by, last, check_semantics(semantics), Probes(probe_length, long_probes, seed))
    counts = [search.grow(level) for level in range(1, last + 1)]
    return Enumeration(by, search.semantics, probe_length, long_probes, seed, counts, search.seen)


def _goal(max_depth: int | None, max_size: int | None) -> tuple[Measure, int]:
    last = max_size if max_depth is None else max_depth
    if last is None or None not in (max_depth, max_size):
        raise InputError("give either a greatest depth (--max-depth) or size (--max-size).")
    by: Measure = "size" if max_depth is None else "depth"
    if not 1 <= last <= MAX_LEVEL[by]:
        mend = " Depth 4 has millions of behaviors: reach deeper programs with --max-size."
        raise InputError(
            f"cannot enumerate to {by} {last}. Give 1 to {MAX_LEVEL[by]}."
            + mend * (by == "depth" and last > 0)
        )
    return by, last


@dataclass(frozen=True)
class _Candidates:
    """Programs that differ only in their sequence operands."""

    word: str
    operands: NDArray[np.intp]
    """Places in the bank, operands × programs."""
    leaves: tuple[str, ...]
    groups: list[Values]
    """Their outputs on the probes of each length."""


class _Search:
    def __init__(self, by: Measure, last: int, semantics: Semantics, probes: Probes) -> None:
        self.by, self.last, self.semantics, self.probes = by, last, semantics, probes
        self.seen: dict[int, Program] = {}
        # The bank: the programs small enough to be operands, and their behaviors.
        self.programs: list[Program] = []
        self.behaviors = probes.inputs[:, :0]
        self.places: dict[int, range] = {}

    def grow(self, level: int) -> int:
        """Find the level's new programs, and give their number."""
        is_operand = level + min(_OVERHEAD[self.by].values()) <= self.last
        best: dict[int, Program] = {}
        behaviors: dict[int, Values] = {}
        for candidates in self._candidates(level):
            outputs = self.probes.join(candidates.groups)
            for column, key in enumerate(self.probes.hashes(outputs)):
                if key in self.seen:
                    continue
                program = self._program(candidates, column)
                if is_operand and key not in best:
                    behaviors[key] = outputs[:, column].copy()
                rival = best.setdefault(key, program)
                if (program.size, program.depth) < (rival.size, rival.depth):
                    best[key] = program
        self.seen.update(best)
        if behaviors:
            self.places[level] = range(len(self.programs), len(self.programs) + len(best))
            self.programs += best.values()
            self.behaviors = np.column_stack([self.behaviors, *behaviors.values()])
        return len(best)

    def _program(self, candidates: _Candidates, column: int) -> Program:
        operands = [self.programs[place] for place in candidates.operands[:, column].tolist()]
        arguments = (*operands, *[_LEAVES[leaf] for leaf in candidates.leaves])
        if candidates.word == "sel_width":
            arguments = (Program("select", arguments),)
        return Program(candidates.word, arguments)

    def _candidates(self, level: int) -> Iterator[_Candidates]:
        yield from self._simplest(level)
        step = _BATCH_VALUES // len(self.behaviors)
        for word in _OPERANDS:
            choices = self._operand_choices(word, level)
            for start in range(0, choices.shape[1], step):
                operands = choices[:, start : start + step]
                taken = [operations.narrow(self.behaviors.take(row, axis=1)) for row in operands]
                by_length = zip(*map(self.probes.split, taken), strict=True)
                results = [_apply(word, group, self.semantics) for group in by_length]
                for variant in zip(*results, strict=True):
                    leaves, groups = zip(*variant, strict=True)
                    yield _Candidates(word, operands, leaves[0], list(groups))

    def _simplest(self, level: int) -> Iterator[_Candidates]:
        """`indices` and `full` ignore their operand's values, so `inp` is the only one needed."""
        inputs, none = self.probes.split(self.probes.inputs), np.zeros((0, 1), np.intp)
        if level == 1:
            yield _Candidates("inp", none, (), inputs)
        if level == 2:
            yield _Candidates("indices", none, ("inp",), [operations.indices(x) for x in inputs])
        if level == (2 if self.by == "depth" else 3):
            for name, constant in CONSTANTS.items():
                filled = [operations.full(x, constant) for x in inputs]
                yield _Candidates("full", none, ("inp", name), filled)

    def _operand_choices(self, word: str, level: int) -> NDArray[np.intp]:
        """Every choice of operands that puts the word at exactly this level."""
        count, total = _OPERANDS[word], max if self.by == "depth" else sum
        choices = [np.zeros((count, 0), np.intp)]
        for levels in product(self.places, repeat=count):
            if total(levels) + _OVERHEAD[self.by][word] == level:
                grid = np.meshgrid(*(self.places[part] for part in levels), indexing="ij")
                choices.append(np.reshape(grid, (count, -1)))
        return np.concatenate(choices, axis=1)


def _apply(
    word: str, operands: tuple[Values, ...], semantics: Semantics
) -> Iterator[tuple[tuple[str, ...], Values]]:
    """The word's outputs for each choice of its constants, operators, predicates and reductions."""
    match word, operands:
        case "tok_map", (x,):
            for (name, constant), operator in product(CONSTANTS.items(), OPERATORS):
                constants = operations.full(x, constant)
                yield (name, operator), operations.combine(x, constants, operator)
        case "seq_map", (x, y):
            for operator in OPERATORS:
                yield (operator,), operations.combine(x, y, operator)
        case "sel_width", (keys, queries):
            for predicate in PREDICATES:
                yield (predicate,), Selector(keys, queries, predicate, semantics).width
        case "kqv", (keys, queries, values):
            for predicate in PREDICATES:
                selector = Selector(keys, queries, predicate, semantics)
                for reduction in REDUCTIONS:
                    reduced = selector.reduce(values, reduction)
                    for name, default in CONSTANTS.items():
                        output = selector.with_default(reduced, reduction, default)
                        yield (predicate, name, reduction), output
