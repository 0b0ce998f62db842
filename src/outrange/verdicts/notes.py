"""What qualifies one group's verdict: its seeds' findings, its tuning and its starting weights."""

import json
from collections.abc import Iterator, Mapping, Sequence

from outrange.core.formatting import plural, seed_count, series, some_of
from outrange.store.study_record import TrialEntry
from outrange.verdicts.judging import Judgment
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary

MAX_NOTES = 40
_TUNED, _AT_EDGE = "Tuned on val", "is at the edge of its grid"


def group_notes(group: StoredGroup, judgments: Mapping[int, Judgment]) -> list[str]:
    """`judgments` are by seed."""
    notes = [*_of_seeds(judgments), *_of_tuning(group.entry.trials)]
    if any(own.verdict in ("memorized", "partial") for own in judgments.values()):
        notes += _of_unseen_tokens(group)
    if before := max((run.fit.examples_before for run in group.runs if run.fit), default=0):
        notes.append(
            f"It started from weights that were trained on {plural(before, 'example')}, "
            "which count among the examples seen."
        )
    if damaged := [str(run.entry.seed) for run in group.runs if run.folder.has_damaged_curves()]:
        notes.append(f"The curves of seed {series(damaged)} are damaged, so they are set aside.")
    return notes


def is_of_tuning(note: str) -> bool:
    return note.startswith(_TUNED) or _AT_EDGE in note


def qualified(groups: Sequence[GroupSummary]) -> list[GroupSummary]:
    """Those with a note to heed. In a grid of two values, every winner is at an edge."""
    tuned = [group for group in groups if any(map(is_of_tuning, group.notes))]
    all_at_edge = all(any(_AT_EDGE in note for note in group.notes) for group in tuned)

    def is_routine(note: str) -> bool:
        return is_of_tuning(note) if all_at_edge and len(tuned) > 1 else note.startswith(_TUNED)

    return [group for group in groups if not all(map(is_routine, group.notes))]


def groups_by_note(groups: Sequence[GroupSummary]) -> dict[str, list[GroupSummary]]:
    having: dict[str, list[GroupSummary]] = {}
    for group in groups:
        for note in group.notes:
            having.setdefault(note, []).append(group)
    return having


def merged_notes(groups: Sequence[GroupSummary], only: Sequence[str] | None = None) -> list[str]:
    """Each note once, after the names of those that it is about, unless that is all of them."""
    having, lines = groups_by_note(groups), []
    tasks, models = {group.task for group in groups}, {group.model for group in groups}

    def name(group: GroupSummary) -> str:
        if len(tasks) == 1:
            return group.model
        return group.task if len(models) == 1 else f"{group.model} on {group.task}"

    for note in having if only is None else only:
        names = list(map(name, having[note]))
        lines.append(note if len(names) == len(groups) else f"{some_of(names)}: {note}")
    if len(lines) > MAX_NOTES:
        lines[MAX_NOTES:] = [f"summary.json has {len(lines) - MAX_NOTES} more notes."]
    return lines


def _of_seeds(judgments: Mapping[int, Judgment]) -> Iterator[str]:
    """Each finding once, in the words of the first seed that has it."""
    findings: dict[str, dict[int, str]] = {}
    for seed, judgment in judgments.items():
        for key, note in judgment.notes.items():
            findings.setdefault(key, {})[seed] = note
    for by_seed in findings.values():
        seed, note = next(iter(by_seed.items()))
        if len(by_seed) == len(judgments) and len(set(by_seed.values())) == 1:
            yield note
        elif len(by_seed) == 1:
            yield f"Seed {seed}: {note}"
        else:
            yield f"In {seed_count(len(by_seed), len(judgments))}, such as seed {seed}: {note}"


def _of_unseen_tokens(group: StoredGroup) -> Iterator[str]:
    """Where they alone could take a split under the threshold."""
    splits = [
        split
        for split in group.criteria.outside
        for run in group.runs
        if split in run.tests and run.tests[split].unseen_tokens > 1 - group.thresholds.generalizes
    ]
    if splits:
        yield (
            f"Many answers on {series(list(dict.fromkeys(splits)))} need a token that training "
            "never showed. They count as wrong, even if the model has learned the rule."
        )


def _of_tuning(trials: Sequence[TrialEntry]) -> Iterator[str]:
    if (winner := next((trial for trial in trials if trial.chosen), None)) is None:
        return
    settings = {key: f"{key} = {json.dumps(value)}" for key, value in winner.values.items()}
    yield f"{_TUNED} over {len(trials)} trials: {series(list(settings.values()))} won."
    for key, value in winner.values.items():
        tried = [trial.values[key] for trial in trials]
        numbers = {number for number in tried if type(number) in (int, float)}
        # Nothing lies beyond a rate or a decay of 0.
        if len(numbers) > 1 and value in (min(numbers), max(numbers)) and value != 0:
            side = "smaller" if value == min(numbers) else "larger"
            yield f"{settings[key]} {_AT_EDGE}, so a {side} value may do better."
