"""The words of RASP-L, and programs as trees."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from outrange.core.errors import InputError, shorten, unknown

Semantics = Literal["thesis", "causal"]
SEMANTICS: tuple[Semantics, ...] = get_args(Semantics)

CONSTANTS = {"zero": 0, "one": 1}
OPERATORS = ("add", "subtract", "multiply")
PREDICATES = ("is_equal", "less_than", "intersection", "union", "xunion")
REDUCTIONS = ("aggr_mean", "aggr_max", "aggr_min")


@dataclass(frozen=True)
class Signature:
    kind: str
    parameters: tuple[str, ...] = ()


WORDS = {
    "inp": Signature("sequence"),
    "indices": Signature("sequence", ("sequence",)),
    "full": Signature("sequence", ("sequence", "constant")),
    "tok_map": Signature("sequence", ("sequence", "constant", "operator")),
    "seq_map": Signature("sequence", ("sequence", "sequence", "operator")),
    "sel_width": Signature("sequence", ("selector",)),
    "kqv": Signature(
        "sequence", ("sequence", "sequence", "sequence", "predicate", "constant", "reduction")
    ),
    "select": Signature("selector", ("sequence", "sequence", "predicate")),
    **dict.fromkeys(CONSTANTS, Signature("constant")),
    **dict.fromkeys(OPERATORS, Signature("operator")),
    **dict.fromkeys(PREDICATES, Signature("predicate")),
    **dict.fromkeys(REDUCTIONS, Signature("reduction")),
}


@dataclass(frozen=True, slots=True, repr=False)
class Program:
    """Holds a RASP-L program as a tree. `str` gives the text that `parse_program` reads.

    Attributes:
        word: The word at the root, such as "kqv".
        arguments: The programs that it is applied to.
    """

    word: str
    arguments: tuple["Program", ...] = ()
    depth: int = field(init=False, compare=False)
    """A leaf has depth 1."""
    size: int = field(init=False, compare=False)
    """Every node counts: constants, operators, predicates and reductions too."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max([a.depth for a in self.arguments], default=0))
        object.__setattr__(self, "size", 1 + sum([a.size for a in self.arguments]))

    def __str__(self) -> str:
        if not self.arguments:
            return self.word
        return f"{self.word}({', '.join(map(str, self.arguments))})"

    def __repr__(self) -> str:
        return f"<Program {self}>"


def check_semantics(name: str) -> Semantics:
    for semantics in SEMANTICS:
        if name == semantics:
            return semantics
    raise InputError(unknown("semantics", shorten(name), SEMANTICS))
