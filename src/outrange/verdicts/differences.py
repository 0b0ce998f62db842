"""Differences between models, paired by seed and by example."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

from outrange.verdicts.groups import sample_of
from outrange.verdicts.intervals import DIFFERENCE_OF_SHARES, Sample, mean_interval
from outrange.verdicts.results import StoredGroup, StoredRun
from outrange.verdicts.summary import Difference, GroupSummary
from outrange.verdicts.tested import Values

Columns = dict[str, Values]
# With the true earlier tokens given, these are easier to score on than without.
TEACHER_FORCED = ("token_accuracy", "first_cycle_accuracy")


def differences(stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]) -> list[Difference]:
    """Each model less its task's first. A seed gives all models the same examples, so they pair."""
    tasks: dict[str, list[tuple[StoredGroup, GroupSummary]]] = {}
    for pair in zip(stored, groups, strict=True):
        tasks.setdefault(pair[1].task, []).append(pair)
    found: list[Difference] = []
    for first, *others in tasks.values():
        read = _reader(first[0])
        for other in others:
            found += _differences(*other, *first, read)
    return found


def _reader(group: StoredGroup) -> Callable[[int, str], Columns]:
    """By seed and split. The reference's examples are read once for all the other models."""
    runs = {run.entry.seed: run for run in group.runs}
    return cache(lambda seed, split: runs[seed].columns(split))


def _differences(
    stored: StoredGroup,
    group: GroupSummary,
    first_stored: StoredGroup,
    first: GroupSummary,
    read_first: Callable[[int, str], Columns],
) -> Iterator[Difference]:
    is_prompted = (stored.entry.train is None) != (first_stored.entry.train is None)
    metric = _on_equal_terms(group, first) if is_prompted else first.headline
    our_runs, their_runs = ({r.entry.seed: r for r in own.runs} for own in (stored, first_stored))
    for split in group.splits:
        ours, theirs = _by_seed(group, split, metric), _by_seed(first, split, metric)
        gaps = {seed: ours[seed] - theirs[seed] for seed in ours if seed in theirs}
        if not gaps:
            continue
        interval = None
        if not (stored.earlier or first_stored.earlier):  # or the examples are gone
            samples = [
                _gaps(our_runs[seed], their_runs[seed], read_first(seed, split), split, metric)
                for seed in gaps
            ]
            interval = mean_interval(
                samples, DIFFERENCE_OF_SHARES, split in stored.task.fixed_splits
            )
        yield Difference(
            task=group.task,
            model=group.model,
            reference=first.model,
            split=split,
            metric=metric,
            seeds=len(gaps),
            mean=fmean(gaps.values()),
            interval=interval,
        )


def _on_equal_terms(group: GroupSummary, first: GroupSummary) -> str:
    """A prompted model is never given the true earlier tokens, so its rival must not be either."""
    tested = [*group.splits.values(), *first.splits.values()]
    both_generate = all("generated_accuracy" in scores for scores in tested)
    return (
        "generated_accuracy"
        if first.headline in TEACHER_FORCED and both_generate
        else first.headline
    )


def _gaps(ours: StoredRun, theirs: StoredRun, other: Columns, split: str, metric: str) -> Sample:
    own = ours.columns(split)
    if metric in own and ours.tests[split].n == theirs.tests[split].n:
        return Sample.of(own[metric] - other[metric])
    # Examples that do not pair are taken as independent, which errs on the wide side.
    a, b = sample_of(ours, split, metric, own), sample_of(theirs, split, metric, other)
    n = min(a.n, b.n)
    return replace(a, n=n, mean=a.mean - b.mean, variance=n * (a.variance / a.n + b.variance / b.n))


def _by_seed(group: GroupSummary, split: str, metric: str) -> dict[int, float]:
    return {run.seed: run.splits[split][metric] for run in group.runs if split in run.splits}
