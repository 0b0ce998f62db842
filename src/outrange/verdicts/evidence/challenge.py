"""The evidence of a challenge: scores on families of unusual inputs, and a smallest wrong input.

It is about a whole run, so it has one record for all the run's tests, and a phase of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from scipy.special import bdtrc

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.core.randomness import derive_rng
from outrange.store.folders import RunFolder, fingerprint
from outrange.store.records import DamagedError, Part, Record
from outrange.tasks.fair_inputs import FairInputs, Family, draw_families
from outrange.tasks.tokens import TokenTask
from outrange.verdicts import findings
from outrange.verdicts.evidence.base import ModelUnderTest
from outrange.verdicts.evidence.search import Budget, Search
from outrange.verdicts.splits import best_baseline, score_all

# Raise it when the same weights get another challenge: stored ones are then made again.
REVISION = 1

MAX_TRIES = 20_000
# Families get about half of the tries. In a smaller family, few faults would stand out from luck.
USUAL_FAMILIES, MIN_FAMILY, MAX_FAMILY = 7, 60, 600
MIN_SEARCH = 200
WRONG_TESTS_ASKED = 16
SAMPLE = 32
# A task that does not say what it could draw is known by its draws alone, so it needs more.
SAMPLE_TO_LEARN_FROM = 256
# The chance that a model is called brittle, if it is as good as `generalizes` asks on every family.
FALSE_ALARMS = 0.01


class Counterexample(Part):
    """The smallest input that the model was found to get wrong."""

    input: str
    """The input, as the task spells it."""
    target: str
    """The right answer."""
    answer: str
    """The model's own answer."""
    split: str
    """The tested split whose range holds the input."""


class FamilyPart(Part):
    """The headline on those of a family's inputs that lie in one split's range."""

    n: int
    score: float


class FamilyResult(Part):
    """A model's headline score on one family, beside the family's own best trivial baseline."""

    n: int
    score: float
    baseline: float
    splits: dict[str, FamilyPart]


class Challenge(Part):
    """What a challenge found."""

    families: dict[str, FamilyResult]
    """By name. They are empty where the tests had already shown that it does not generalize."""
    tries: int
    """How many different inputs the model was asked."""
    counterexample: Counterexample | None
    """None if every answer was right."""

    def weak_families(
        self, splits: Sequence[str], needed: float
    ) -> Iterator[findings.FailsOnFamily]:
        """Find the families on which the score is clearly under `needed`, within these splits.

        Each is tried whole and then split by split, where a fault of long inputs is not diluted.
        """
        trials: list[tuple[str, str | None, list[FamilyPart]]] = []
        for name, family in self.families.items():
            parts = {split: part for split, part in family.splits.items() if split in splits}
            trials += [(name, None, list(parts.values()))] * bool(parts)
            trials += [(name, split, [parts[split]]) for split in parts if len(parts) > 1]
        weak = set[str]()
        for name, where, own in trials:
            n, lost = sum(p.n for p in own), sum(p.n * (1 - p.score) for p in own)
            # The chance of so many wrong answers. Partly wrong ones vary less, so it errs high.
            chance = bdtrc(int(lost + 1e-6) - 1, n, 1 - needed) if lost >= 0.5 else 1.0
            if name not in weak and chance < FALSE_ALARMS / len(trials):
                weak.add(name)
                yield findings.FailsOnFamily(name, where, n, 1 - lost / n, needed)


@dataclass(frozen=True)
class Effort:
    """How much work a challenge does."""

    tries: int = MAX_TRIES
    tokens: float = float("inf")
    """It makes fewer tries where those would hold more tokens than this."""
    has_families: bool = True
    until: float = 0.0
    """A reading of `time.monotonic` up to which the search goes on."""


class _ChallengeFile(Record):
    found: Challenge


@dataclass(frozen=True)
class StoredChallenge:
    """The challenge that goes with some tests in a run's folder, whose ranges it keeps to."""

    folder: RunFolder
    tests: Mapping[str, str]
    """The name of each split's test."""

    @property
    def path(self) -> Path:
        name = fingerprint([REVISION, dict(self.tests)])
        return self.folder.path / "tests" / f"{name}.challenge.json"

    def read(self) -> Challenge | None:
        """Give None if there is none, or it is damaged: the next `run` makes it again."""
        with suppress(DamagedError):
            if stored := _ChallengeFile.read(self.path):
                return stored.found
        return None

    def save(self, challenge: Challenge) -> None:
        _ChallengeFile(found=challenge).write(self.path)

    def collect(
        self,
        model: ModelUnderTest,
        task: TokenTask[Any],
        seed: int,
        effort: Effort,
        fits: Callable[[Example], bool] = lambda _: True,
    ) -> Challenge:
        """Score a model on the families, and search for its smallest wrong input.

        `fits` says whether the model has room for an example.
        """
        splits = [s for s in task.splits if s in self.tests and s not in task.apart_splits]
        inputs, rng = FairInputs(task, splits, fits), derive_rng(seed, "challenge")
        count = (
            SAMPLE if inputs.is_vouched_for and not inputs.learns_sizes else SAMPLE_TO_LEARN_FROM
        )
        samples = [inputs.draw(split, count, rng) for split in splits]
        if not any(samples):
            raise InputError(
                "the task takes none of its own draws for fair, so a challenge has nothing to ask. "
                "Make could_draw return True for each example that draw gives."
            )
        tokens = fmean(example.length for sample in samples for example in sample)
        tries = min(effort.tries, effort.tokens / tokens)
        search = Search(model, inputs, samples, Budget(tries, tokens, effort.until))
        families = {}
        if effort.has_families:
            size = min(max(int(tries / 2 / USUAL_FAMILIES), MIN_FAMILY), MAX_FAMILY)
            drawn = draw_families(inputs, size, seed)
            families = {name: _score(search, family) for name, family in drawn.items()}
        search.ask(list(filter(None, map(inputs.typed, self._wrong_tests(task, splits)))))
        search.budget.tries = max(search.budget.tries, MIN_SEARCH)
        search.run(rng)
        return Challenge(families=families, tries=search.tries, counterexample=_shown(search))

    def _wrong_tests(self, task: TokenTask[Any], splits: Sequence[str]) -> list[str]:
        """List the shortest inputs that the tests have found wrong, where the search starts."""
        tables = (self.folder.examples(self.tests[split]) for split in splits)
        wrong = {text for table in tables for text in table["input"][table[task.headline] < 1]}
        return sorted(wrong, key=lambda text: (len(text), text))[:WRONG_TESTS_ASKED]


def _score(search: Search, family: Family) -> FamilyResult:
    task = search.task
    tried = iter(asked := search.ask([example for own in family.values() for example in own]))
    scored = score_all(task, [one.example for one in asked], [one.prediction for one in asked])
    parts = {
        split: FamilyPart(n=len(own), score=fmean(next(tried).score for _ in own))
        for split, own in family.items()
    }
    return FamilyResult(
        n=len(asked),
        score=scored.means[task.headline],
        baseline=best_baseline(scored.baselines, task.headline)[1],
        splits=parts,
    )


def _shown(search: Search) -> Counterexample | None:
    """Give the smallest wrong input with the model's own answer, which no true token has helped."""
    if (found := search.smallest) is None:
        return None
    example, prediction = found.example, found.prediction
    if prediction.generated is None and example.is_fed_back:
        (own,) = search.model.predict([example], generate=True)
        if own.generated != example.target:  # or it is wrong by a hair, and rounding has mended it
            prediction = own
    return Counterexample(
        input=example.input,
        target=example.target,
        answer=prediction.forced if prediction.generated is None else prediction.generated,
        split=search.task.split_of(example) or "",
    )
