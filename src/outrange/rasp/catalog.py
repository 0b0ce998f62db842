"""The stored programs with their measures, and the choice of some of them."""

import csv
import gzip
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from functools import cache
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.randomness import derive_seed
from outrange.rasp.language import Program, Semantics, check_semantics

DEPTHS = range(1, 8)
TRAIN_LENGTHS = (21, 30)
TEST_LENGTHS = ((1, 10), (11, 20), (41, 50), (91, 100))


@dataclass(frozen=True)
class CatalogEntry:
    """Describes a program of the catalog, as measured on the thesis's lengths.

    Attributes:
        program: Its text.
        depth: The depth of its tree, where a leaf has depth 1.
        size: The number of nodes in its tree.
    """

    program: str
    depth: int
    size: int
    entropy: float
    """In bits, over whole outputs on 10,000 training inputs."""
    needs_unseen: bool
    """Some test answer holds an integer that no training answer holds."""
    distinct: bool
    """On the training inputs it differs from every shallower or smaller program of the catalog."""
    length_only: bool
    """On the training inputs its output depends on the length alone."""


def _path(semantics: Semantics) -> Path:
    return Path(__file__).parent / "data" / f"{semantics}.csv.gz"


def write_catalog(semantics: Semantics, entries: Iterable[CatalogEntry]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in fields(CatalogEntry))
    writer.writerows(map(astuple, entries))
    _path(semantics).write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


@cache
def program_catalog(semantics: str = "causal") -> tuple[CatalogEntry, ...]:
    """Lists every stored RASP-L program with its measures, by depth and then by size.

    Args:
        semantics: Which catalog to read: "causal" or "thesis".
    """
    with gzip.open(_path(check_semantics(semantics)), "rt", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    return tuple(
        CatalogEntry(program, int(depth), int(size), float(entropy), *(c == "True" for c in rest))
        for program, depth, size, entropy, *rest in rows
    )


def find_entry(program: Program, semantics: Semantics) -> CatalogEntry | None:
    text = str(program)
    return next((entry for entry in program_catalog(semantics) if entry.program == text), None)


def select_programs(
    depths: Sequence[int] | None = None,
    per_depth: int | None = 30,
    *,
    semantics: str = "causal",
    needs_unseen: bool | None = None,
    distinct: bool | None = None,
    length_only: bool | None = None,
    seed: int = 0,
) -> list[CatalogEntry]:
    """Chooses programs from the catalog: at each depth, those of the highest entropy.

    Args:
        depths: The depths to choose from. By default they are 1 to 7.
        per_depth: The most programs of each depth, or None for all.
        semantics: Which catalog to read: "causal" or "thesis".
        needs_unseen: Unless None, keeps only the entries with this value of `needs_unseen`.
        distinct: Unless None, keeps only the entries with this value of `distinct`.
        length_only: Unless None, keeps only the entries with this value of `length_only`.
        seed: Breaks ties in entropy.
    """
    depths = DEPTHS if depths is None else depths
    for depth in depths:
        if depth not in DEPTHS:
            raise InputError(f"the catalog has no depth {depth}. Give 1 to {DEPTHS[-1]}.")
    if per_depth is not None and per_depth < 1:
        raise InputError(f"cannot select {per_depth} programs per depth. Ask for 1 or more.")
    allowed = [
        entry
        for entry in program_catalog(semantics)
        if entry.depth in depths
        and needs_unseen in (None, entry.needs_unseen)
        and distinct in (None, entry.distinct)
        and length_only in (None, entry.length_only)
    ]
    allowed.sort(key=lambda entry: (-entry.entropy, derive_seed(seed, f"select/{entry.program}")))
    return [
        entry
        for depth in sorted(set(depths))
        for entry in [entry for entry in allowed if entry.depth == depth][:per_depth]
    ]
