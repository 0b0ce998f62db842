"""Integer weights under which some columns of numbers sum to zero in every row."""

from collections.abc import Sequence
from math import gcd

from flint import fmpz_mat, nmod_mat

PRIME = 2**61 - 1

Columns = Sequence[Sequence[int]]


def may_be_related(residues: Columns, rows: int) -> bool:
    """A quick test on the last rows, modulo PRIME, that almost all unrelated columns fail."""
    return nmod_mat([column[-rows:] for column in residues], PRIME).rank() < len(residues)


def only_relation(columns: Columns) -> tuple[list[int], int] | None:
    """The weights, if they are unique up to scale, and the leading rows that settle them."""
    reduced, rank = nmod_mat([[x % PRIME for x in column] for column in columns], PRIME).rref()
    if rank != len(columns) - 1:
        return None
    pivots = [next(place for place, x in enumerate(row) if x) for row in reduced.tolist()[:rank]]
    rows = fmpz_mat([[column[pivot] for column in columns] for pivot in pivots])
    kernel, _ = rows.nullspace()
    weights = [int(row[0]) for row in kernel.tolist()]
    common = gcd(*weights)
    return [weight // common for weight in weights], pivots[-1] + 1


def worth_reducing(terms: Sequence[int], rows: int, weights: int) -> bool:
    """Rows are too few to solve for the weights, yet large enough to single out small ones."""
    bits = [term.bit_length() for term in terms[-rows:]]
    return 3 < rows < weights and 16 <= bits[-1] <= max(bits) <= 128 and sum(bits) >= 8 * weights


def small_relation(columns: Columns) -> list[int] | None:
    """Small weights found from all rows but the last, if they hold in the last one too.

    There may be fewer rows than weights: of the many solutions, lattice reduction finds a short
    one (as in Kauers and Koutschan's guessing with little data).
    """
    size = len(columns)
    # The heavy factor makes any vector with a nonzero sum longer than the ones that are sought.
    basis = [
        [int(other == place) for other in range(size)] + [x << 24 for x in column[:-1]]
        for place, column in enumerate(columns)
    ]
    shortest = [int(x) for x in fmpz_mat(basis).lll().tolist()[0]]
    weights = shortest[:size]
    last = sum(weight * column[-1] for weight, column in zip(weights, columns, strict=True))
    return None if last or any(shortest[size:]) else weights
