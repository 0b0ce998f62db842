"""Verdicts and warnings in plain words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from outrange.core.formatting import count, duration, metric_name, percent, seed_count
from outrange.report.selection import has_overview
from outrange.report.summary import GroupSummary, by_task, splits_of
from outrange.scoring.splits import Scores

MEANINGS = {
    "generalizes": "learned the rule: it keeps its skill outside the training range",
    "partial": "learned part of the rule: it loses some of its skill outside the training range",
    "memorized": "learned the range, not the rule: its skill collapses outside the training range",
    "did-not-fit": "did not fit its training range, so this says nothing about generalization",
    "diverged": "diverged: its loss was not finite. Try a lower learning rate",
    "unstable": "is unstable: no verdict holds for most seeds",
    "uninformative": "cannot be judged: that takes a split inside the range and one outside it, "
    "neither solved by a trivial baseline",
    "failed": "failed to run",
    "unfinished": "has not finished",
}


def explain(group: GroupSummary) -> str:
    """The evidence for a verdict, in a few sentences."""
    sentences = []
    if group.splits:
        scores = [
            f"{percent(metrics[group.headline])}% "
            + ("inside the range" if split == "id" else f"on {split}")
            for split, metrics in group.splits.items()
        ]
        trivial = [f"{percent(best[group.headline])}%" for best in group.baselines.values()]
        sentences.append(
            f"Its {metric_name(group.headline)} is {_series(scores)}. "
            f"Trivial baselines reach {_series(trivial)}."
        )
    if group.families:
        sentences += _explain_families(group)
    if group.main_cause:
        causes = explain_causes(group.outside_causes)
        sentences.append(f"Wrong outside the range, as shares of all answers: {causes}.")
    if len(verdicts := Counter(run.verdict for run in group.runs)) > 1:
        sentences.append(f"Seeds: {', '.join(f'{n} {v}' for v, n in verdicts.most_common())}.")
    if group.far_verdict:
        agreeing = seed_count(group.far_verdict_count, len(group.seeds))
        sentences.append(f"On far, which is judged apart: {group.far_verdict} ({agreeing}).")
    return " ".join(sentences)


def _explain_families(group: GroupSummary) -> Iterator[str]:
    for split in group.splits:
        cells = [group.family_split(family, split) for family in group.families]
        if judged := [cell for cell in cells if cell and cell.skill is not None]:
            won = sum(cell.wins == len(group.seeds) for cell in judged)
            yield f"On {split}, every seed beats them on {won} of {len(judged)} families."
    by_verdict: dict[str, list[str]] = {}
    for family, own in group.families.items():
        if own.verdict:
            by_verdict.setdefault(own.verdict, []).append(family)
    if parts := [f"{verdict} on {_series(names)}" for verdict, names in by_verdict.items()]:
        yield f"By family: {'; '.join(parts)}."


def explain_causes(shares: Scores) -> str:
    """As in: 13.0% did-not-stop and 2.5% wrong-content."""
    ranked = sorted(filter(shares.__getitem__, shares), key=lambda cause: -shares[cause])
    return _series([f"{percent(shares[cause])}% {cause}" for cause in ranked] or ["none"])


def explain_cost(groups: Sequence[GroupSummary]) -> str:
    """Of one seed. Tasks differ in their vocabulary, and so in the model's size."""

    def span(values: Sequence[Any], spell: Callable[[Any], str]) -> str:
        known = sorted(value for value in values if value is not None)
        return " to ".join(dict.fromkeys(map(spell, known[:1] + known[-1:]))) or "–"

    return (
        f"Parameters: {span([g.parameters for g in groups], count)}. "
        f"Examples seen: {span([g.examples_seen for g in groups], count)}. "
        f"Time for one seed: {span([g.train_seconds for g in groups], duration)}."
    )


def _series(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def warnings_for(groups: Sequence[GroupSummary]) -> list[str]:
    """What a reader must know before trusting or comparing the verdicts."""
    if has_overview(len(by_task(groups))):
        return list(_condensed_warnings(groups))
    found = []
    for task, same_task in by_task(groups).items():
        budgets = {g.model: g.examples_seen for g in same_task if g.examples_seen}
        if len(set(budgets.values())) > 1:
            seen = "; ".join(f"{model} saw {n:,} examples" for model, n in budgets.items())
            found.append(f"Training budgets differ on {task}: {seen}.")
        for group in same_task:
            found += _group_warnings(group)
    return list(dict.fromkeys(found))


def _condensed_warnings(groups: Sequence[GroupSummary]) -> Iterator[str]:
    """One for each kind and split, however many tasks it holds for."""
    tasks = by_task(groups)

    def on(having: Sequence[GroupSummary]) -> str:
        labels = list(by_task(having))
        return _series(labels) if len(labels) <= 2 else f"{len(labels)} of {len(tasks)} tasks"

    def at_most(shares: Sequence[float]) -> str:
        return "up to " * (min(shares) < max(shares)) + f"{percent(max(shares))}%"

    budgets = {task: {g.examples_seen for g in own} - {0, None} for task, own in tasks.items()}
    if uneven := [group for group in groups if len(budgets[group.task]) > 1]:
        seen = dict.fromkeys(
            f"{g.model} saw {g.examples_seen:,} examples" for g in uneven if g.examples_seen
        )
        yield f"Training budgets differ on {on(uneven)}: {'; '.join(seen)}."
    for split in splits_of(groups):
        if having := [group for group in groups if split in group.uninformative]:
            yield (
                f"On {on(having)}, the split {split} is uninformative, and left out of verdicts: "
                "a trivial baseline already solves it."
            )
        if having := [group for group in groups if group.overlap.get(split)]:
            share = at_most([group.overlap[split] for group in having])
            yield f"On {on(having)}, {share} of the {split} inputs were in the training set."
        if having := [group for group in groups if group.unseen_tokens.get(split)]:
            share = at_most([group.unseen_tokens[split] for group in having])
            yield f"On {on(having)}, {share} of {split} answers hold a token never trained on."
    if having := [group for group in groups if not all(run.splits for run in group.runs)]:
        yield f"On {on(having)}, the means lack seeds that have no scores."


def _group_warnings(group: GroupSummary) -> Iterator[str]:
    where = f"{group.model} on {group.task}"
    for split in group.uninformative:
        yield (
            f"The split {split} of {group.task} is uninformative, and left out of verdicts: "
            "a trivial baseline already solves it."
        )
    for split, share in group.overlap.items():
        if share:
            # All models of a task with families get one line, as they are many.
            owner = group.task if group.families else where
            yield f"{owner}: {percent(share)}% of the {split} inputs were in the training set."
    if repeated := [name for name, own in group.families.items() if own.repeats_training]:
        yield (
            f"{group.task}: after normalizing, nearly every test window of {_series(repeated)} "
            "was trained on, so those scores say nothing about generalization."
        )
    for split, share in group.unseen_tokens.items():
        if share:
            yield f"{where}: {percent(share)}% of {split} answers hold a token never trained on."
    if group.splits and (missing := [run.seed for run in group.runs if not run.splits]):
        yield f"{where}: the means lack seeds {missing}, which have no scores."
