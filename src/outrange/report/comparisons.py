"""Differences between models, and published figures beside ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from outrange.report.cohorts import cohorts_of, pool
from outrange.report.results import StoredGroup
from outrange.report.summary import Difference, GroupSummary, by_task
from outrange.scoring.intervals import t_interval
from outrange.scoring.splits import Scores
from outrange.store.records import GroupEntry, Published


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
class Ours:
    model: str
    scores: Scores
    baseline: Scores


@dataclass(frozen=True)
class PublishedRow:
    model: str
    theirs: Scores
    ours: list[Ours]
    """None where the study lacks the model; several where it has variants or several folders."""


def published_rows(
    published: Published, stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]
) -> list[PublishedRow]:
    """Where the groups are of several tasks, ours are the means over them."""

    def of(table: dict[str, Scores]) -> Scores:
        metric = published.metric
        return {split: scores[metric] for split, scores in table.items() if metric in scores}

    ours = []
    for cohort in cohorts_of(stored, groups):
        means = pool([member.summary for member in cohort.members])
        row = Ours(cohort.label, of(means.splits), of(means.baselines))
        ours.append((cohort.members[0].stored.entry, row))
    return [
        PublishedRow(
            model,
            theirs,
            [row for entry, row in ours if entry.model == model]
            or [row for entry, row in ours if _describes(model, entry)],
        )
        for model, theirs in published.scores.items()
    ]


def _describes(label: str, entry: GroupEntry) -> bool:
    """Whether all that a label says is true of a model, whose own label may say more or less."""

    def words(text: str) -> set[str]:
        name, _, rest = text.partition(" (")
        return {name, *filter(None, rest.removesuffix(")").split(", "))}

    options = {f"{key}={value}" for key, value in entry.model_options.items()}
    return words(label) <= words(entry.model) | options
