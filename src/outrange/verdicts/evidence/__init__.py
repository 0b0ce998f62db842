"""The kinds of evidence that a model under test gives. A new kind is a module and a line here."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from outrange.store.folders import RunFolder
from outrange.tasks.base import Task
from outrange.verdicts.evidence.attention import Attention
from outrange.verdicts.evidence.base import EvidenceKind, ModelUnderTest, SplitTest, StoredTest
from outrange.verdicts.evidence.ladder import Lengths
from outrange.verdicts.evidence.pointers import Pointers
from outrange.verdicts.evidence.splits import Splits
from outrange.verdicts.findings import Finding

KINDS: list[EvidenceKind[Any]] = [
    Splits(),
    Attention(),
    Pointers(),
    Lengths(),
]


def missing_evidence(
    folder: RunFolder, task: Task[Any], tests: Mapping[str, str]
) -> dict[str, list[EvidenceKind[Any]]]:
    """By split, the kinds that a run's folder lacks. `tests` gives each split's test its name."""
    missing: dict[str, list[EvidenceKind[Any]]] = {}
    for split, name in tests.items():
        for kind in filter(lambda kind: kind.suits(task), KINDS):
            if kind.applies_to(split) and not kind.is_stored(StoredTest(folder, name)):
                missing.setdefault(split, []).append(kind)
    return missing


def collect_evidence(
    kinds: Sequence[EvidenceKind[Any]], model: ModelUnderTest, test: SplitTest, place: StoredTest
) -> None:
    """Collect these kinds of evidence on one split, and store them."""
    collected = [(kind, kind.collect(model, test)) for kind in kinds]
    # The first kind goes last, since its record marks the test as finished.
    for kind, record in reversed(collected):
        kind.save(record, place)


def stored_findings(folder: RunFolder, tests: Mapping[str, str]) -> Iterator[Finding]:
    """The findings of every kind of evidence in a run's folder."""
    for kind in KINDS:
        yield from kind.findings(kind.stored(folder, tests))
