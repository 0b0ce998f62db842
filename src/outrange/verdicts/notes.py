"""A group's notes: what its seeds, tuning and starting weights show, and notes across groups."""

from collections.abc import Iterator, Mapping, Sequence

from outrange.core.formatting import some_of
from outrange.store.study_record import TrialEntry
from outrange.verdicts import findings
from outrange.verdicts.budgets import band_of
from outrange.verdicts.findings import Finding, Verdict
from outrange.verdicts.judging import Judgment
from outrange.verdicts.mixtures import mixture_findings
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary
from outrange.verdicts.wording import is_about, sentence

MAX_NOTES = 40


def group_findings(group: StoredGroup, judgments: Mapping[int, Judgment]) -> Iterator[Finding]:
    """Give all that qualifies a group's verdict. `judgments` are by seed."""
    if variant := group.entry.variant:
        changes = {**variant.get("model", {}), **variant.get("task", {})}
        yield findings.AsVariant(changes, variant.get("inputs"), "task" in variant)
    yield from mixture_findings(group)
    yield from _of_seeds(judgments)
    yield from tuning_findings(group.entry.trials)
    if any(own.verdict in (Verdict.MEMORIZED, Verdict.PARTIAL) for own in judgments.values()):
        yield from _of_unseen_tokens(group)
    if before := max((run.fit.examples_before for run in group.runs if run.fit), default=0):
        yield findings.StartedFromWeights(before)
    if damaged := [run.entry.seed for run in group.runs if run.folder.has_damaged_curves()]:
        yield findings.DamagedCurves(tuple(damaged))


def _of_seeds(judgments: Mapping[int, Judgment]) -> Iterator[Finding]:
    """Give each finding once, with the figures of the first seed that has it."""
    by_key: dict[object, dict[int, Finding]] = {}
    for seed, judgment in judgments.items():
        for finding in judgment.findings:
            by_key.setdefault(finding.key, {})[seed] = finding
    for by_seed in by_key.values():
        seed, finding = next(iter(by_seed.items()))
        read_alike = len(set(map(sentence, by_seed.values()))) == 1
        if len(by_seed) == len(judgments) and read_alike:
            yield finding
        else:
            yield findings.InSomeSeeds(finding, seed, len(by_seed), len(judgments))


def _of_unseen_tokens(group: StoredGroup) -> Iterator[Finding]:
    if splits := dict.fromkeys(
        split
        for split in group.criteria.outside
        for run in group.runs
        if split in run.tests and run.tests[split].unseen_tokens > 1 - group.thresholds.generalizes
    ):
        yield findings.UnseenTokens(tuple(splits))


def tuning_findings(trials: Sequence[TrialEntry]) -> Iterator[Finding]:
    """Give the values that won, and those of them that lie at an edge of their grid."""
    if (winner := next((trial for trial in trials if trial.chosen), None)) is None:
        return
    yield findings.Tuned(len(trials), winner.values)
    if band := band_of(trials):
        yield band
    for key, value in winner.values.items():
        tried = [trial.values[key] for trial in trials]
        numbers = {number for number in tried if type(number) in (int, float)}
        # Nothing lies beyond a rate or a decay of 0.
        if len(numbers) > 1 and value in (min(numbers), max(numbers)) and value != 0:
            yield findings.WinnerAtEdge(key, value, is_smallest=value == min(numbers))


def is_of_tuning(note: str) -> bool:
    return is_about(note, findings.Tuned, findings.WinnerAtEdge, findings.RatesThatFit)


def qualified(groups: Sequence[GroupSummary]) -> list[GroupSummary]:
    """Pick the groups with a note to heed. In a grid of two values, every winner is at an edge."""
    tuned = [group for group in groups if any(map(is_of_tuning, group.notes))]
    all_at_edge = len(tuned) > 1 and all(
        any(is_about(note, findings.WinnerAtEdge) for note in group.notes) for group in tuned
    )

    def is_routine(note: str) -> bool:
        # The verdict itself shows that a group did not fit, or is unstable.
        kinds = findings.Tuned, findings.RatesThatFit, findings.DidNotFit, findings.SeedsDisagree
        return is_about(note, *kinds) or (all_at_edge and is_of_tuning(note))

    return [group for group in groups if not all(map(is_routine, group.notes))]


def groups_by_note(groups: Sequence[GroupSummary]) -> dict[str, list[GroupSummary]]:
    """List the groups that have each note."""
    having: dict[str, list[GroupSummary]] = {}
    for group in groups:
        for note in group.notes:
            having.setdefault(note, []).append(group)
    return having


def merged_notes(groups: Sequence[GroupSummary], only: Sequence[str] | None = None) -> list[str]:
    """Give each note once, after the names of those that it is about, unless that is all."""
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
