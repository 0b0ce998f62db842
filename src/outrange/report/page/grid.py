"""The grid that opens the page, and where each note on a verdict stands."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from outrange.verdicts.notes import groups_by_note, merged_notes, qualified
from outrange.verdicts.summary import GroupSummary

MAX_COLUMNS, MAX_COLUMNS_IN_WORDS = 24, 4

Pair = tuple[str, str]
"""A task and a model."""


@dataclass(frozen=True)
class Grid:
    rows: dict[str, list[GroupSummary | None]]
    columns: list[str]
    """The models, or the tasks where models are too many for columns."""
    anchors: dict[Pair, str]
    """Where each group's evidence is."""
    notes: list[str]
    """Those that stand under the grid. The others are one group's own, and on its card."""
    numbers: dict[str, int]
    """By a group's note, its number among them."""
    starred: set[Pair]

    @property
    def in_words(self) -> bool:
        return len(self.columns) <= MAX_COLUMNS_IN_WORDS

    def has_star(self, group: GroupSummary) -> bool:
        return (group.task, group.model) in self.starred

    def anchor(self, group: GroupSummary) -> str:
        return self.anchors[group.task, group.model]

    def own_notes(self, group: GroupSummary) -> Iterator[str]:
        return (note for note in group.notes if note not in self.numbers)

    def note_numbers(self, group: GroupSummary) -> list[int]:
        return sorted(self.numbers[note] for note in group.notes if note in self.numbers)


def grid_of(groups: Sequence[GroupSummary], with_cards: Collection[Pair]) -> Grid:
    cells = {(group.task, group.model): group for group in groups}
    tasks, models = (list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True))
    if is_turned := len(models) > max(MAX_COLUMNS, len(tasks)):
        rows = {model: [cells.get((task, model)) for task in tasks] for model in models}
    else:
        rows = {task: [cells.get((task, model)) for model in models] for task in tasks}
    shared = [
        note
        for note, (first, *others) in groups_by_note(groups).items()
        if others or (first.task, first.model) not in with_cards
    ]
    lines = merged_notes(groups, shared)
    return Grid(
        rows,
        tasks if is_turned else models,
        {pair: f"evidence-{number}" for number, pair in enumerate(cells, 1)},
        lines,
        # The last line of a list that was cut says where the rest are.
        {note: min(number, len(lines)) for number, note in enumerate(shared, 1)},
        {(group.task, group.model) for group in qualified(groups)},
    )
