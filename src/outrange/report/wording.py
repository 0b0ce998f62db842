"""Gives each verdict its sign, its colors and its meaning, and explains it in plain words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from outrange.core.errors import shorten
from outrange.core.formatting import count, duration, metric_name, percent, seed_count, series
from outrange.verdicts.findings import Verdict
from outrange.verdicts.splits import Scores
from outrange.verdicts.summary import GroupSummary
from outrange.verdicts.wording import reach_phrase

MAX_QUOTED = 120


class Mark(NamedTuple):
    """A verdict's colors, and a sign that stands for it where there is no color or no room."""

    sign: str
    ink: str
    wash: str


MARKS = {
    Verdict.GENERALIZES: Mark("●", "#0A7146", "#BFE6CF"),
    Verdict.BRITTLE: Mark("◉", "#8A4200", "#FCDDB9"),
    Verdict.PARTIAL: Mark("◐", "#7A5000", "#FBE9B7"),
    Verdict.MEMORIZED: Mark("○", "#A32E18", "#F8D0C7"),
    Verdict.UNSTABLE: Mark("≈", "#6B5B3E", "#EEE6D6"),
    Verdict.FIT: Mark("■", "#3F5C4B", "#E2EEE6"),
    Verdict.DID_NOT_FIT: Mark("×", "#59636E", "#F1F3F5"),
    Verdict.UNINFORMATIVE: Mark("?", "#59636E", "#F1F3F5"),
    Verdict.UNFINISHED: Mark("…", "#59636E", "#F1F3F5"),
    Verdict.DIVERGED: Mark("∞", "#1C2128", "#D9DEE3"),
    Verdict.FAILED: Mark("!", "#1C2128", "#D9DEE3"),
}
MEANINGS = {
    Verdict.GENERALIZES: "learned the rule: it keeps its skill outside the training range",
    Verdict.BRITTLE: "is brittle: it keeps its skill outside the training range, but not on some "
    "family of unusual inputs",
    Verdict.PARTIAL: "learned part of the rule: it loses some of its skill outside the "
    "training range",
    Verdict.MEMORIZED: "learned the range, not the rule: its skill collapses outside the "
    "training range",
    Verdict.DID_NOT_FIT: "did not fit its training range, so this says nothing about "
    "generalization",
    Verdict.FIT: "fit its training range. The task has no range outside it, so this says "
    "nothing about generalization",
    Verdict.DIVERGED: "diverged: its loss was not finite. Try a lower learning rate",
    Verdict.UNSTABLE: "is unstable: no verdict holds for most seeds",
    Verdict.UNINFORMATIVE: "cannot be judged: the evidence cannot carry a verdict",
    Verdict.FAILED: "failed to run",
    Verdict.UNFINISHED: "has not finished",
}


def explain(group: GroupSummary) -> str:
    """Put the evidence for a verdict into a few sentences."""
    sentences = []
    if group.splits:
        scores = [
            f"{percent(metrics[group.headline])}% "
            + ("inside the range" if split == "id" else f"on {split}")
            for split, metrics in group.splits.items()
        ]
        trivial = [f"{percent(best[group.headline])}%" for best in group.baselines.values()]
        sentences.append(f"Its {metric_name(group.headline)} is {series(scores)}.")
        if not group.families:  # their headline is already measured against the baselines
            sentences.append(f"Trivial baselines reach {series(trivial)}.")
    if group.holds_to is not None:
        sentences.append(f"It {explain_reach(group)}.")
    if group.examples_needed:
        each = [count(run.examples_needed) for run in group.runs if run.examples_needed]
        by_seed = f" (by seed: {'; '.join(each)})" if len(set(each)) > 1 else ""
        sentences.append(f"It fit within {count(group.examples_needed)} examples{by_seed}.")
    if found := explain_challenge(group):
        sentences.append(f"It {found}.")
    if group.families:
        sentences += _explain_families(group)
    if group.main_cause:
        causes = explain_causes(group.outside_causes)
        sentences.append(f"Wrong outside the range, as shares of all answers: {causes}.")
    if len(verdicts := Counter(run.verdict for run in group.runs)) > 1:
        sentences.append(f"Seeds: {', '.join(f'{n} {v}' for v, n in verdicts.most_common())}.")
    if group.far_verdict:
        agreeing = seed_count(group.far_verdict_count, len(group.seeds))
        sentences.append(f"Judged apart, on {group.apart_verdict} ({agreeing}).")
    return " ".join(sentences)


def explain_reach(group: GroupSummary) -> str:
    fails = "" if group.fails_at is None else f", and not at {group.fails_at:,}"
    return reach_phrase(group.holds_to, group.fails_at, "length ") + fails


def explain_challenge(group: GroupSummary) -> str:
    """Say what the search found in any seed, after the model's name. Nothing if there was none."""
    challenges = {run.seed: run.challenge for run in group.runs if run.challenge}
    if (found := group.counterexample) is None:
        tries = sum(challenge.tries for challenge in challenges.values())
        return f"gave no wrong answer in {count(tries)} tries" if challenges else ""
    seed = next(seed for seed, own in challenges.items() if own.counterexample == found)
    given, answer, target = (
        f"`{text}`" if len(text) <= MAX_QUOTED else f"`{shorten(text)}` ({len(text):,} characters)"
        for text in (found.input, found.answer, found.target)
    )
    whose = f" in seed {seed}" if len(group.runs) > 1 else ""
    return f"fails on {given}{whose}: it gives {answer} for {target}"


def _explain_families(group: GroupSummary) -> Iterator[str]:
    wins: list[str] = []
    for split in group.splits:
        cells = [group.family_split(family, split) for family in group.families]
        if judged := [cell for cell in cells if cell and cell.skill is not None]:
            won = sum(cell.wins == len(group.seeds) for cell in judged)
            wins.append(f"{won} of {len(judged)}{'' if wins else ' families'} on {split}")
    if wins:
        yield f"Every seed beats the trivial baselines for {series(wins)}."
    by_verdict: dict[str, list[str]] = {}
    for family, own in group.families.items():
        if own.verdict:
            by_verdict.setdefault(own.verdict, []).append(family)
    if parts := [f"{verdict} on {series(names)}" for verdict, names in by_verdict.items()]:
        yield f"By family: {'; '.join(parts)}."


def explain_causes(shares: Scores) -> str:
    """List causes by their share, as in: 13.0% did-not-stop and 2.5% wrong-content."""
    ranked = sorted(filter(shares.__getitem__, shares), key=lambda cause: -shares[cause])
    return series([f"{percent(shares[cause])}% {cause}" for cause in ranked] or ["none"])


def explain_cost(groups: Sequence[GroupSummary]) -> str:
    """State what one seed costs. Tasks differ in their vocabulary, and so in the model's size."""

    def span(values: Sequence[Any], spell: Callable[[Any], str]) -> str:
        known = sorted(value for value in values if value is not None)
        return " to ".join(dict.fromkeys(map(spell, known[:1] + known[-1:]))) or "–"

    needed = [group.examples_needed for group in groups if group.examples_needed]
    return (
        f"Parameters: {span([g.parameters for g in groups], count)}. "
        f"Examples seen: {span([g.examples_seen for g in groups], count)}. "
        + (f"Examples needed to fit: {span(needed, count)}. " if needed else "")
        + f"Time for one seed: {span([g.train_seconds for g in groups], duration)}."
    )
