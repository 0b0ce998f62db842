"""The atlas as the package keeps it, and how two of its results are compared."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean, median_low
from typing import Literal, Self

from outrange.core.formatting import series
from outrange.store.records import Part, Record
from outrange.studies.budgets import SOLVED
from outrange.studies.spec.study_file import built_in_studies, read_toml
from outrange.verdicts.cohorts import counted_outside
from outrange.verdicts.evidence.challenge import Counterexample
from outrange.verdicts.findings import Verdict
from outrange.verdicts.summary import GroupSummary, SeedSummary

STUDY = "atlas"
COLUMNS = Path(__file__).with_name("columns")
"""The folder with a file for each model."""
DIGITS = 4
BARE_TASKS = "parity-check", "word-problem"
"""The tasks that track state, on which the protocol leaves out convolutions."""
BARE = ", bare frame"
"""What a layer's label gains in the study on those tasks."""
OWN_RECIPE = "orbit-machine"
"""The model that is trained otherwise, and so is shown beside the others but never ranked."""
Standing = Literal["ahead", "level", "behind"]
LEVELS = {
    Verdict.DIVERGED: 0,
    Verdict.DID_NOT_FIT: 0,
    Verdict.MEMORIZED: 1,
    Verdict.PARTIAL: 2,
    Verdict.BRITTLE: 3,
    Verdict.GENERALIZES: 4,
}
SKILL_MARGIN, REACH_RATIO = 0.05, 1.5


class SeedResult(Part):
    seed: int
    run: str
    """The run's name, which covers its settings and the revisions of its task and model."""
    tests: dict[str, str]
    verdict: Verdict
    holds_to: int | None
    outside_skill: float | None
    """The mean over the outside splits that count."""
    examples_needed: int | None = None


class Result(Part):
    task: str
    model: str
    verdict: Verdict
    verdict_count: int
    holds_to: int | None
    inside: float | None
    """The headline on `id`, as the mean over seeds."""
    outside: float | None
    """The same, as the mean over the outside splits that count."""
    baselines: tuple[float | None, float | None]
    """The best trivial ones, inside and outside."""
    parameters: int | None
    seeds: list[SeedResult]
    examples_needed: int | None = None
    """The least budget at which more than half of the seeds had fit, if they doubled."""
    counterexample: Counterexample | None = None
    """The shortest input that any seed was found to get wrong."""

    @classmethod
    def of(cls, group: GroupSummary) -> Self:
        outside = counted_outside(group)
        scores = {split: metrics[group.headline] for split, metrics in group.splits.items()}
        trivial = {split: best[group.headline] for split, best in group.baselines.items()}
        seeds = [_seed_result(run, outside) for run in group.runs]
        return cls(
            task=group.task,
            model=group.model.removesuffix(BARE),
            verdict=group.verdict,
            verdict_count=group.verdict_count,
            holds_to=group.holds_to,
            inside=_mean([scores.get("id")]),
            outside=_mean([scores[split] for split in outside]),
            baselines=(_mean([trivial.get("id")]), _mean([trivial[split] for split in outside])),
            parameters=group.parameters,
            seeds=seeds,
            examples_needed=group.examples_needed,
            counterexample=group.counterexample,
        )


class Origin(Part):
    command: str
    commit: str
    hardware: str
    versions: dict[str, str]
    train_seconds: float
    """Of all seeds together, without the trials that lost."""


class Atlas(Record):
    """The results of known models, with what made them. Each stored file is that of one model."""

    indent = None

    origin: Origin
    results: list[Result]

    @classmethod
    def joining(cls, columns: Sequence[Self]) -> Self:
        origins = [column.origin for column in columns]

        def each(values: Iterable[str]) -> str:
            return series(list(dict.fromkeys(values)))

        packages = dict.fromkeys(name for one in origins for name in one.versions)
        origin = Origin(
            command=each(one.command for one in origins),
            commit=each(one.commit for one in origins),
            hardware=each(one.hardware for one in origins),
            versions={
                name: each(one.versions[name] for one in origins if name in one.versions)
                for name in packages
            },
            train_seconds=sum(one.train_seconds for one in origins),
        )
        return cls(origin=origin, results=[one for column in columns for one in column.results])

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(result.model for result in self.results))

    def on(self, task: str) -> list[Result]:
        return [result for result in self.results if result.task == task]

    def best_first(self, task: str) -> list[Result]:
        return sorted(self.on(task), key=lambda r: (-(level(r) or 0), -(r.outside or 0)))


@cache
def stored_atlas() -> Atlas:
    """Give the stored columns as one, in the order of the study's models."""
    models = read_toml(built_in_studies()[STUDY])["models"]
    columns = (
        Atlas.read(COLUMNS / f"{model.get('label', model['name'])}.json") for model in models
    )
    return Atlas.joining([column for column in columns if column])


def _seed_result(run: SeedSummary, outside: list[str]) -> SeedResult:
    return SeedResult(
        seed=run.seed,
        run=run.run,
        tests=run.tests or {},
        verdict=run.verdict,
        holds_to=run.holds_to,
        outside_skill=_mean([run.skill.get(split) for split in outside]),
        examples_needed=run.examples_needed,
    )


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    mean = fmean(known)
    # Only a perfect score is stored as 1.
    return mean if mean == 1 else min(round(mean, DIGITS), 1 - 10**-DIGITS)


def level(result: Result) -> int | None:
    """Rank a result by its middle seed, so that `unstable` has a rank too. No verdict has none."""
    if any(seed.verdict not in LEVELS for seed in result.seeds):
        return LEVELS.get(result.verdict)
    return median_low(LEVELS[seed.verdict] for seed in result.seeds)


def has_solved_range(result: Result) -> bool:
    """Tell whether it had all but solved its range, so that more steps would change little."""
    inside, baseline = result.inside or 0, result.baselines[0] or 0
    has_fit = all(seed.verdict.is_of_outside for seed in result.seeds)
    return has_fit and inside >= baseline + SOLVED * (1 - baseline)


def standing(result: Result, other: Result) -> Standing | None:
    """Where `result` stands against `other`, if both have a verdict."""
    own, theirs = level(result), level(other)
    if own is None or theirs is None:
        return None
    if own != theirs:
        return "ahead" if own > theirs else "behind"
    # The outside scores of a model that did not fit mean nothing.
    leads, trails = _leads(result, other), _leads(other, result)
    if not own or leads == trails:
        return "level"
    return "ahead" if leads else "behind"


def _leads(result: Result, other: Result) -> bool:
    """Tell whether its worst seed beats the other's best, in skill or in reach."""
    own, theirs = ([max(s.outside_skill or 0, 0) for s in r.seeds] for r in (result, other))
    reach, rival = ([seed.holds_to or 0 for seed in r.seeds] for r in (result, other))
    holds_further = all(rival) and min(reach) > REACH_RATIO * max(rival)
    return holds_further or min(own) > max(theirs) + SKILL_MARGIN
