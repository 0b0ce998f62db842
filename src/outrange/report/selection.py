"""How much a report shows of each task, so that its size and time stay bounded."""

from collections.abc import Mapping, Sequence

from outrange.core.errors import InputError, shorten
from outrange.report.summary import GroupSummary

MAX_WITHOUT_OVERVIEW = 4
MAX_WITH_TABLES = 20
"""With more tasks than this, only the featured ones have a section."""
FEATURED = 3


def has_overview(tasks: int) -> bool:
    return tasks > MAX_WITHOUT_OVERVIEW


def featured_tasks(tasks: Mapping[str, Sequence[GroupSummary]], asked: Sequence[str]) -> set[str]:
    """Those that get figures: the first of each verdict, and then some spread over the study."""
    labels = list(tasks)
    named = {_named(name, labels) for name in asked}
    if not has_overview(len(labels)):
        return set(labels)
    if named:
        return named
    scored = [label for label in labels if any(group.splits for group in tasks[label])] or labels
    first_of_verdict: dict[str, str] = {}
    for label in scored:
        first_of_verdict.setdefault(tasks[label][0].verdict, label)
    candidates = [*first_of_verdict.values(), scored[-1], scored[len(scored) // 2]]
    return set(list(dict.fromkeys(candidates))[:FEATURED])


def _named(name: str, labels: Sequence[str]) -> str:
    by_name = {str(n): label for n, label in enumerate(labels, 1)} | {it: it for it in labels}
    if name not in by_name:
        raise InputError(
            f"--detail {shorten(name)!r} names no task. Give a number from 1 to {len(labels)}, "
            f"or a whole label, such as {labels[0]!r}."
        )
    return by_name[name]
