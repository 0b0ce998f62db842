"""Small integer expressions, listed by size, each behavior once."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import comb, factorial, gcd, isqrt, log2

from outrange.forecast.rules import arithmetic, notation
from outrange.forecast.rules.limits import TERM_BITS, OutOfReachError, require

MAX_SIZE = 5
MAX_LISTED_BITS = 512

Point = tuple[int, ...]  # a value for each variable


@dataclass(frozen=True)
class Operation:
    template: str
    apply: Callable[..., int]
    arity: int = 2
    # From the arguments' magnitudes, about the bits of the result or of the work that it takes.
    effort: Callable[..., int] = lambda *arguments: 0


def _power(base: int, exponent: int) -> int:
    require(exponent >= 0)
    return int(base**exponent)


ARITHMETIC = (
    Operation("{} + {}", operator.add),
    Operation("{} - {}", operator.sub),
    Operation("{}*{}", operator.mul),
    Operation("{}^{}", _power, effort=lambda x, y: y * x.bit_length()),
    Operation("floor({}/{})", operator.floordiv),
    Operation("{} mod {}", operator.mod),
    Operation("gcd({}, {})", gcd),
    Operation("binomial({}, {})", comb, effort=lambda x, y: min(x, y * x.bit_length())),
)
FUNCTIONS = (
    Operation("{}!", factorial, 1, lambda x: x * x.bit_length()),
    Operation("floor(sqrt({}))", isqrt, 1),
    Operation("prime({})", arithmetic.nth_prime, 1, lambda x: x // 4),
    Operation("totient({})", arithmetic.totient, 1, lambda x: x // 4),
    Operation("sum_of_divisors({})", arithmetic.divisor_sum, 1, lambda x: x // 4),
)


@dataclass(frozen=True)
class Leaf:
    """A function of the variables, with {0}, {1} for their names, that counts as `size` symbols."""

    template: str
    apply: Callable[..., int]
    size: int = 1

    def at(self, point: Point) -> int:
        return self.apply(*point)

    def text(self, *names: str) -> str:
        return self.template.format(*names)


@dataclass(frozen=True)
class Node:
    operation: Operation
    arguments: tuple["Node | Leaf", ...]

    def at(self, point: Point) -> int:
        values = [argument.at(point) for argument in self.arguments]
        require(self.operation.effort(*map(abs, values)) <= TERM_BITS)
        try:
            return self.operation.apply(*values)
        except (ZeroDivisionError, ValueError) as error:
            raise OutOfReachError from error

    def text(self, *names: str) -> str:
        template = self.operation.template
        parts = [argument.text(*names) for argument in self.arguments]
        if template.startswith("{") or "/" in template:
            additive = " + " in template or " - " in template
            parts = [notation.grouped(p) if additive else notation.atom(p) for p in parts]
        return template.format(*parts)


Expression = Node | Leaf
Listed = tuple[Expression, tuple[int, ...]]  # with its values at the points


def constant(value: int) -> Leaf:
    return Leaf(str(value), lambda *point: value)


def rank_bits(rank: int) -> float:
    """The cost of the expression at this place in the list; over the list, 2^-cost sums to 1."""
    return 2.5 + 1.2 * log2(rank + 1)


def list_expressions(
    leaves: Sequence[Leaf], operations: Sequence[Operation], points: Sequence[Point]
) -> list[Listed]:
    """Those that are defined and not huge at all points, and differ there from smaller ones."""
    by_size: dict[int, list[Listed]] = {}
    seen: set[tuple[int, ...]] = set()
    for size in range(1, MAX_SIZE + 1):
        found = [x for operation in operations for x in _applications(operation, by_size, size)]
        found += [(leaf, tuple(map(leaf.at, points))) for leaf in leaves if leaf.size == size]
        by_size[size] = []
        for expression, values in found:
            if values not in seen:
                seen.add(values)
                by_size[size].append((expression, values))
    return [listed for level in by_size.values() for listed in level]


def _applications(
    operation: Operation, by_size: dict[int, list[Listed]], size: int
) -> Iterator[Listed]:
    for sizes in product(by_size, repeat=operation.arity):
        if sum(sizes) != size - 1:
            continue
        for arguments in product(*(by_size[part] for part in sizes)):
            expressions, columns = zip(*arguments, strict=True)
            if operation.effort(*(max(map(abs, c)) for c in columns)) > MAX_LISTED_BITS:
                continue
            try:
                values = tuple(map(operation.apply, *columns))
            except (ZeroDivisionError, ValueError, OutOfReachError):
                continue
            yield Node(operation, expressions), values
