"""Tasks with no outside split in common, which only `id` and a mean outside can compare."""

from collections.abc import Sequence

from outrange.verdicts.splits import Scores, average
from outrange.verdicts.summary import GroupSummary, splits_of

OUTSIDE = "mean outside"


def are_unlike(groups: Sequence[GroupSummary]) -> bool:
    """Tell whether the tasks share no outside split, so that only a mean can compare them."""
    outside = [own for group in groups if (own := group.planned_splits - {"id"})]
    return bool(outside) and not set.intersection(*outside)


def shared_splits(groups: Sequence[GroupSummary]) -> list[str]:
    """The columns of a table that holds several tasks."""
    return ["id", OUTSIDE] if are_unlike(groups) else splits_of(groups)


def counted_outside(group: GroupSummary) -> list[str]:
    """The outside splits that count for its verdict."""
    left_out = ("id", *group.uninformative, *group.apart)
    return [split for split in group.splits if split not in left_out]


def with_outside(group: GroupSummary) -> GroupSummary:
    """With one more split: the mean over the outside splits that count."""
    counted = counted_outside(group)

    def with_mean(by_split: dict[str, Scores]) -> dict[str, Scores]:
        outside = [scores for split, scores in by_split.items() if split in counted]
        return {**by_split, OUTSIDE: average(outside)} if outside else by_split

    causes = {OUTSIDE: group.outside_causes} if group.outside_causes else {}
    return group.model_copy(
        update={
            "splits": with_mean(group.splits),
            "baselines": with_mean(group.baselines),
            "causes": group.causes | causes,
        }
    )
