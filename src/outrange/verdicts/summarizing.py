"""From study folders to their summary: each group's verdict, and how the groups compare."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from statistics import fmean

from outrange.verdicts.cautions import warnings_for
from outrange.verdicts.cohorts import cohorts_of
from outrange.verdicts.groups import moments_of, summarize_group
from outrange.verdicts.intervals import DIFFERENCE_OF_SHARES, Moments, mean_interval
from outrange.verdicts.results import Results, StoredGroup, StoredRun, load_results
from outrange.verdicts.summary import Difference, GroupSummary, Summary
from outrange.verdicts.tested import Values

Columns = dict[str, Values]
# With the true earlier tokens given, these are easier to score on than without.
_TEACHER_FORCED = ("token_accuracy", "first_cycle_accuracy")


def summarize(studies: Results | Sequence[str | PathLike[str]]) -> Summary:
    """Judge and compare the runs of study folders, without drawing or writing anything.

    `studies` are the folders, or what `load_results` has read from them. The summary's `figures`
    and `detail` are empty, for a report to fill in.
    """
    results = studies if isinstance(studies, Results) else load_results(studies)
    groups = [summarize_group(group) for group in results.groups]
    return Summary(
        name=" and ".join(dict.fromkeys(study.name for study in results.studies)),
        groups=groups,
        differences=_paired_differences(results.groups, groups),
        across_tasks=[cohort.summarize() for cohort in cohorts_of(results.groups, groups)],
        warnings=warnings_for(results.groups, groups),
        figures=[],
    )


def _paired_differences(
    stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]
) -> list[Difference]:
    """Compare each model with its task's first. A seed gives all models the same examples."""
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
    """Read the reference's examples, by seed and split, once for all the other models."""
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
    """Choose a metric that is fair to a prompted model and a trained one.

    A prompted model is never given the true earlier tokens, so its rival must not be either.
    """
    tested = [*group.splits.values(), *first.splits.values()]
    both_generate = all("generated_accuracy" in scores for scores in tested)
    return (
        "generated_accuracy"
        if first.headline in _TEACHER_FORCED and both_generate
        else first.headline
    )


def _gaps(ours: StoredRun, theirs: StoredRun, other: Columns, split: str, metric: str) -> Moments:
    own = ours.columns(split)
    if metric in own and ours.tests[split].n == theirs.tests[split].n:
        return Moments.of(own[metric] - other[metric])
    # Examples that do not pair are taken as independent, which errs on the wide side.
    a, b = moments_of(ours, split, metric, own), moments_of(theirs, split, metric, other)
    n = min(a.n, b.n)
    return replace(a, n=n, mean=a.mean - b.mean, variance=n * (a.variance / a.n + b.variance / b.n))


def _by_seed(group: GroupSummary, split: str, metric: str) -> dict[int, float]:
    return {run.seed: run.splits[split][metric] for run in group.runs if split in run.splits}
