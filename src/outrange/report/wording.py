"""Verdicts and warnings in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from outrange.core.formatting import metric_name, percent, seed_count
from outrange.report.summary import GroupSummary, by_task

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
    if len(verdicts := Counter(run.verdict for run in group.runs)) > 1:
        sentences.append(f"Seeds: {', '.join(f'{n} {v}' for v, n in verdicts.most_common())}.")
    if group.far_verdict:
        agreeing = seed_count(group.far_verdict_count, len(group.seeds))
        sentences.append(f"On far, which is judged apart: {group.far_verdict} ({agreeing}).")
    return " ".join(sentences)


def _series(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def warnings_for(groups: Sequence[GroupSummary]) -> list[str]:
    """What a reader must know before trusting or comparing the verdicts."""
    found = []
    for task, same_task in by_task(groups).items():
        budgets = {g.model: g.examples_seen for g in same_task if g.examples_seen}
        if len(set(budgets.values())) > 1:
            seen = "; ".join(f"{model} saw {n:,} examples" for model, n in budgets.items())
            found.append(f"Training budgets differ on {task}: {seen}.")
        for group in same_task:
            found += _group_warnings(group)
    return list(dict.fromkeys(found))


def _group_warnings(group: GroupSummary) -> Iterator[str]:
    where = f"{group.model} on {group.task}"
    for split in group.uninformative:
        yield (
            f"The split {split} of {group.task} is uninformative, and left out of verdicts: "
            "a trivial baseline already solves it."
        )
    for split, share in group.overlap.items():
        if share:
            yield f"{where}: {percent(share)}% of the {split} inputs were in the training set."
    for split, share in group.unseen_tokens.items():
        if share:
            yield f"{where}: {percent(share)}% of {split} answers hold a token never trained on."
    if group.splits and (missing := [run.seed for run in group.runs if not run.splits]):
        yield f"{where}: the means lack seeds {missing}, which have no scores."
