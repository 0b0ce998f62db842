"""The score that a task's source reports, beside that of the best trivial baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

from outrange.core.formatting import metric_name, percent
from outrange.core.metrics import PaperScore
from outrange.verdicts.splits import Scores


class Tested(Protocol):
    @property
    def metrics(self) -> Scores: ...
    @property
    def baselines(self) -> dict[str, Scores]: ...


@dataclass(frozen=True)
class PaperResult:
    name: str
    metric: str
    solved_at: float
    mean: float
    best: float
    """Of the seeds. It is chosen on the tests, so it flatters a model, as some papers do."""
    seeds: dict[int, float]
    baseline: float
    baseline_name: str
    published: dict[str, float] = field(default_factory=dict)
    """The study's published figures for this model, by source."""

    @property
    def heading(self) -> str:
        return f"The paper's score, {metric_name(self.metric)} on {self.name}"

    @property
    def caution(self) -> str:
        """Empty unless a baseline would count as solving the task."""
        if self.baseline < self.solved_at:
            return ""
        return (
            f"The paper calls {percent(self.solved_at)}% {metric_name(self.metric)} on {self.name} "
            f'solved, but the baseline "{self.baseline_name}" scores {percent(self.baseline)}%.'
        )


def paper_result(
    declared: PaperScore | None, tests: Mapping[int, Mapping[str, Tested]]
) -> PaperResult | None:
    """`tests` are by seed and split. None if no seed has every score that it takes."""
    if declared is None:
        return None
    metric, weights = declared.metric, declared.weights

    def mean(by_split: Sequence[Scores]) -> float:
        return fmean([scores[metric] for scores in by_split], list(weights.values()))

    whole = {
        seed: [own[split] for split in weights]
        for seed, own in tests.items()
        if all(split in own and metric in own[split].metrics for split in weights)
    }
    if not whole:
        return None
    seeds = {seed: mean([test.metrics for test in own]) for seed, own in whole.items()}
    every = [test.baselines for own in whole.values() for test in own]
    baselines = {
        name: fmean(mean([test.baselines[name] for test in own]) for own in whole.values())
        for name in every[0]
        if all(metric in found.get(name, ()) for found in every)
    }
    name = max(baselines, key=baselines.__getitem__, default="none")
    return PaperResult(
        name=declared.name,
        metric=metric,
        solved_at=declared.solved_at,
        mean=fmean(seeds.values()),
        best=max(seeds.values()),
        seeds=seeds,
        baseline=baselines.get(name, 0.0),
        baseline_name=name,
    )
