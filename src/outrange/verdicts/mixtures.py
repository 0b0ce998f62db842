"""What a verdict's reader must know of the tasks that were mixed into training."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from outrange.core.formatting import metric_name, percent, plural, series
from outrange.verdicts.findings import Finding
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.wording import sentence


@dataclass(frozen=True)
class MixedIn(Finding):
    """Another task was trained too. Its scores are means over the seeds, within its own range."""

    label: str
    examples: int
    lengths: tuple[int, int] | None
    headline: str
    score: float
    baseline: float


@dataclass(frozen=True)
class SeenThrough(Finding):
    """Training showed the lengths of outside splits, though with another task's rule."""

    label: str
    whole: tuple[str, ...]
    partly: tuple[str, ...]


def mixture_findings(group: StoredGroup) -> Iterator[Finding]:
    """Give, for each task that was mixed in, the splits that it reaches and its own scores."""
    mixed = [run.fit.mixed for run in group.runs if run.fit and not run.fit.diverged]
    for seeds in zip(*mixed, strict=True):
        first = seeds[0]
        shares: dict[str, list[float]] = {}
        for split, test in (pair for run in group.runs for pair in run.tests.items()):
            shares.setdefault(split, []).append(test.seen_through.get(first.label, 0))
        whole = tuple(split for split, own in shares.items() if min(own) == 1)
        partly = tuple(split for split, own in shares.items() if any(own) and split not in whole)
        if whole or partly:
            yield SeenThrough(first.label, whole, partly)
        yield MixedIn(
            first.label,
            max(seed.examples_seen for seed in seeds),
            first.lengths,
            first.headline,
            fmean(seed.metrics[first.headline] for seed in seeds),
            fmean(seed.baseline for seed in seeds),
        )


@sentence.register
def _(found: SeenThrough) -> str:
    parts = [f"the lengths of {series(found.whole)}"] if found.whole else []
    parts += [f"some lengths of {series(found.partly)}"] if found.partly else []
    return (
        f"Training saw {' and '.join(parts)} through the task {found.label}. Skill there is "
        "transfer between tasks, and does not show that it reaches lengths that it never saw."
    )


@sentence.register
def _(found: MixedIn) -> str:
    lengths = " at lengths {:,} to {:,}".format(*found.lengths) if found.lengths else ""
    return (
        f"It also trained on {plural(found.examples, 'example')} of {found.label}{lengths}. There "
        f"its {metric_name(found.headline)} is {percent(found.score)}%, and the best baseline's "
        f"is {percent(found.baseline)}%."
    )
