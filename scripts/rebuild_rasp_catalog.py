"""Makes the stored catalog again: `python scripts/rebuild_rasp_catalog.py`."""

from collections.abc import Iterable, Iterator

from outrange.core.randomness import derive_rng
from outrange.rasp.catalog import DEPTHS, TEST_LENGTHS, TRAIN_LENGTHS, CatalogEntry, write_catalog
from outrange.rasp.enumerator import MAX_LEVEL, enumerate_programs
from outrange.rasp.language import SEMANTICS, Program, Semantics
from outrange.rasp.measures import Outputs, may_overflow

PROGRAMS_PER_DEEP_DEPTH = 300


def catalog_programs(semantics: Semantics) -> list[Program]:
    """Every behavior up to depth 3; of each greater depth, a sample of those reached by size."""
    shallow = enumerate_programs(max_depth=MAX_LEVEL["depth"], semantics=semantics).by_behavior
    by_size = enumerate_programs(max_size=MAX_LEVEL["size"], semantics=semantics).by_behavior
    programs = list(shallow.values())
    for depth in DEPTHS[MAX_LEVEL["depth"] :]:
        deep = [p for key, p in by_size.items() if p.depth == depth and key not in shallow]
        order = derive_rng(0, "catalog", depth).permutation(len(deep))
        programs += [deep[place] for place in order[:PROGRAMS_PER_DEEP_DEPTH]]
    return sorted(programs, key=lambda program: (program.depth, program.size))


def measure_all(programs: Iterable[Program], semantics: Semantics) -> Iterator[CatalogEntry]:
    """A program that could overflow at any of the lengths is left out."""
    digests: set[bytes] = set()
    for program in programs:
        if may_overflow(program, TEST_LENGTHS[-1][1]):
            continue
        outputs = Outputs(program, semantics, TRAIN_LENGTHS)
        digest = outputs.digest
        yield CatalogEntry(
            program=str(program),
            depth=program.depth,
            size=program.size,
            entropy=outputs.entropy,
            needs_unseen=outputs.needs_unseen(TEST_LENGTHS),
            distinct=digest not in digests,
            length_only=outputs.length_only,
        )
        digests.add(digest)


def main() -> None:
    for semantics in SEMANTICS:
        entries = list(measure_all(catalog_programs(semantics), semantics))
        write_catalog(semantics, entries)
        print(f"{semantics}: {len(entries):,} programs", flush=True)


if __name__ == "__main__":
    main()
