"""Differences between models, and published figures beside ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from outrange.report.summary import Difference, GroupSummary, by_task
from outrange.scoring.intervals import t_interval
from outrange.scoring.splits import Scores
from outrange.store.records import Published


def differences(groups: Sequence[GroupSummary]) -> list[Difference]:
    """Each model less its task's first. A seed gives all models the same examples, so they pair."""
    found = []
    for task, (first, *others) in by_task(groups).items():
        metric = first.headline
        for group in others:
            for split in group.splits:
                ours, theirs = (_by_seed(each, split) for each in (group, first))
                if gaps := [ours[seed] - theirs[seed] for seed in ours if seed in theirs]:
                    found.append(
                        Difference(
                            task=task,
                            model=group.model,
                            reference=first.model,
                            split=split,
                            metric=metric,
                            seeds=len(gaps),
                            mean=fmean(gaps),
                            interval=t_interval(gaps),
                        )
                    )
    return found


def _by_seed(group: GroupSummary, split: str) -> dict[int, float]:
    return {
        run.seed: run.splits[split][group.headline] for run in group.runs if split in run.splits
    }


@dataclass(frozen=True)
class PublishedRow:
    model: str
    theirs: Scores
    ours: Scores
    baseline: Scores


def published_rows(published: Published, groups: Sequence[GroupSummary]) -> list[PublishedRow]:
    def of(table: dict[str, Scores]) -> Scores:
        metric = published.metric
        return {split: scores[metric] for split, scores in table.items() if metric in scores}

    ours = {group.model: (of(group.splits), of(group.baselines)) for group in groups}
    return [
        PublishedRow(model, theirs, *ours.get(model, ({}, {})))
        for model, theirs in published.scores.items()
    ]
