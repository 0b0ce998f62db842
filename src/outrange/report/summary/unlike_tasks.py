"""Tasks with no outside split in common, which only `id` and a mean outside can compare."""

from collections.abc import Mapping, Sequence

from outrange.report.summary.records import GroupSummary, average_shares, splits_of
from outrange.scoring.splits import Scores, average

OUTSIDE = "mean outside"


def are_unlike(groups: Sequence[GroupSummary]) -> bool:
    outside = [own for group in groups if (own := set(group.splits) - {"id"})]
    return bool(outside) and not set.intersection(*outside)


def shared_splits(groups: Sequence[GroupSummary]) -> list[str]:
    """The columns of a table that holds several tasks."""
    return ["id", OUTSIDE] if are_unlike(groups) else splits_of(groups)


def with_outside(group: GroupSummary) -> GroupSummary:
    """With one more split: the mean over the outside splits that count for the verdict."""

    def outside(by_split: Mapping[str, Scores]) -> list[Scores]:
        return [own for split, own in by_split.items() if split not in ("id", *group.uninformative)]

    means = {"splits": average, "baselines": average, "causes": average_shares}
    tables = {name: getattr(group, name) for name in means}
    return group.model_copy(
        update={
            name: {**table, OUTSIDE: means[name](outside(table))}
            for name, table in tables.items()
            if outside(table)
        }
    )
