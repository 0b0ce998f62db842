"""The tables under a task's "More evidence" that a kind of evidence fills by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from outrange.core.formatting import percent
from outrange.verdicts.evidence.ladder import Lengths
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary, splits_of


@dataclass(frozen=True)
class EvidenceTable:
    """A folded table of plain text. Each row starts with its name. With no rows it is hidden."""

    title: str
    note: str
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]


def _overlap(stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]) -> EvidenceTable:
    def cell(group: GroupSummary, split: str) -> str:
        return f"{percent(group.overlap.get(split))} / {percent(group.unseen_tokens.get(split))}"

    splits = splits_of(groups)
    return EvidenceTable(
        "What training showed of the tests",
        "Test inputs that were trained on / test answers that hold a token never seen in "
        "training, in %.",
        ["model", *splits],
        [[group.model, *(cell(group, split) for split in splits)] for group in groups],
    )


def _ladder(stored: Sequence[StoredGroup], _: Sequence[GroupSummary]) -> EvidenceTable:
    rows = {
        f"{group.model}, seed {run.entry.seed}": {
            rung.length: f"{percent(rung.score)} [{percent(rung.baseline)}]"
            for _, record in Lengths().stored(run.folder, run.entry.tests)
            for rung in record.ladder.rungs
        }
        for group in stored
        for run in group.runs
    }
    lengths = sorted({length for cells in rows.values() for length in cells})
    return EvidenceTable(
        "The ladder of lengths",
        "The headline on examples that were drawn for each length, with their best baseline in "
        "brackets, in %. A split's rungs end where most of the skill is lost.",
        ["model", *(f"{length:,}" for length in lengths)],
        [[name, *(own.get(n, "–") for n in lengths)] for name, own in rows.items() if own],
    )


TABLES: list[Callable[[Sequence[StoredGroup], Sequence[GroupSummary]], EvidenceTable]] = [
    _overlap,
    _ladder,
]
"""Each makes a table from one task's groups. A new kind's table is a function and a line here."""
