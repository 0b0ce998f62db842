"""Decides how long a group trains, and at which rate, from in-range validation alone.

With `train.max_steps`, each budget is an ordinary run of that length, which goes on from the one
before it. Every decision is made again from the stored records of those runs, so all commands on
one folder come to the same runs, and a killed study has nothing else to recover.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from outrange.engine.settings import TrainSettings
from outrange.runs.run import Run
from outrange.runs.setups import Setup
from outrange.store.folders import StudyFolder
from outrange.store.records import FitRecord
from outrange.studies.spec.groups import TUNING_SEED, Group, Trial

SOLVED = 0.99
"""The skill on `val` from which the range counts as all but solved."""
# A doubling gains if it adds this much skill, or takes this share off the loss.
SKILL_GAIN, LOSS_GAIN = 0.01, 0.1
# A trial plainly loses if it lacks this much of the winner's skill, and has this share more loss.
SKILL_BEHIND, LOSS_BEHIND = 0.1, 0.2
# A winner whose loss is within this share of its neighbor's shows no direction to grow in.
TIE = 0.02
MAX_GROWTH = 3
"""The most rates that a grid gains on each side."""
FEW_TRIALS = 3
"""So many trials may all go on. Of more, only the better half does."""


@dataclass(frozen=True)
class Tried:
    """A trial, with its run at each budget that it has reached."""

    trial: Trial
    runs: list[Run]


@dataclass(frozen=True)
class Course:
    """The runs that a group has come to, as its folder stands now. Make a new one to look again."""

    group: Group
    folder: StudyFolder

    @property
    def tried(self) -> list[Tried]:
        """The trials of [tune], and then those that the grid has gained."""
        return self._tuning.tried

    @property
    def winner(self) -> Trial | None:
        """The best trial at the greatest budget that has finished ones."""
        return self._tuning.winner

    @property
    def is_tuned(self) -> bool:
        """Whether no trial is waiting to be trained."""
        return self._tuning.is_settled

    @property
    def chosen(self) -> Trial:
        """What runs on every seed: the best trial so far, or else the first."""
        return self.winner or self.group.trials[0]

    @cached_property
    def _tuning(self) -> "_Tuning":
        tuning = _Tuning(self.group, self.folder)
        tuning.follow()
        return tuning

    def trial_runs(self) -> list[Run]:
        return [run for one in self.tried for run in one.runs]

    def doublings(self, seed: int) -> list[Run]:
        """Give a seed's untested runs, up to its last one or the first that is not trained yet."""
        runs: list[Run] = []
        for setup in ladder(self.chosen) if self.group.doubles else ():
            label = f"{self.group.label}, seed {seed}"
            runs.append(_untested(self.group, label, setup, seed, self.folder))
            if not runs[-1].is_done() or has_enough(runs, self.group.thresholds.fit):
                break
        return runs

    def seed_run(self, seed: int) -> Run:
        """Give the run that is tested, or would be if its training went no further."""
        setup = runs[-1].setup if (runs := self.doublings(seed)) else self.chosen.setup
        folder = self.folder.run(setup.run_name(seed))
        label = f"{self.group.label}, seed {seed}"
        return Run(label, setup, seed, folder, self.group.eval, thresholds=self.group.thresholds)

    def stages(self, seed: int) -> Iterator[list[Run]]:
        """Give the runs that a seed needs. Each list rests on the results of those before it."""
        yield self.trial_runs()
        yield (doublings := self.doublings(seed))
        if all(run.is_done() for run in doublings[-1:]):  # or it has failed
            yield [self.seed_run(seed)]


def steps_left(course: Course, seeds: Sequence[int]) -> Iterator[tuple[Setup, int, int]]:
    """Give each setup that may still train, with the least and the most steps that it can take."""
    group, chosen = course.group, course.chosen
    latest = [(one.trial, one.runs[-1]) for one in course.tried]
    latest += [(chosen, course.seed_run(seed)) for seed in seeds]
    # Until the tuning is over, any run may yet have to go all the way, and from the start.
    is_open = group.doubles and not course.is_tuned
    for trial, run in {run.folder: (trial, run) for trial, run in latest}.values():
        if (train := trial.setup.train) is None:
            continue
        costs = _steps_to_each(train)[train.budgets.index(settings_of(run.setup).steps) :]
        if not run.folder.fit():
            yield trial.setup, costs[0], sum(_steps_to_each(train) if is_open else costs)
        elif is_open or (run.lacks_validation() and costs[1:]):
            yield trial.setup, 0, sum(_steps_to_each(train) if is_open else costs[1:])
    if is_open:
        added = sum(map(len, further_rates(group))) + len(group.trials) - len(course.tried)
        yield chosen.setup, 0, added * sum(_steps_to_each(settings_of(chosen.setup)))


def _steps_to_each(train: TrainSettings) -> list[int]:
    """Count the steps that each budget takes, going on from the one before it."""
    shared = [train.model_copy(update={"steps": n}).steps_to_keep for n in train.budgets]
    return [steps - kept for steps, kept in zip(train.budgets, [0, *shared], strict=False)]


def has_enough(runs: Sequence[Run], fit: float) -> bool:
    """Tell whether doubling ends with the last of these runs, which are of rising budgets."""
    now, settings = runs[-1].folder.fit(), settings_of(runs[-1].setup)
    assert now is not None
    # A run that ends before its steps has passed the check of `stop_check_steps`.
    if now.diverged or now.steps < settings.steps:
        return True
    before = runs[-2].folder.fit() if len(runs) > 1 else None
    if before is None or not (before.fits(fit) and now.fits(fit)):
        return False
    # The budget that first solves `val` often leaves errors on rare inputs, which the next mends.
    if before.fits(SOLVED) and now.fits(SOLVED):
        return True
    return _skill(now) < _skill(before) + SKILL_GAIN and not _is_lower(now, before, LOSS_GAIN)


def ladder(trial: Trial) -> list[Setup]:
    """Give a trial's setup at each budget that it may reach."""
    train = trial.setup.train
    return [trial.changed(steps=n).setup for n in train.budgets] if train else [trial.setup]


def possible_runs(group: Group, seeds: Sequence[int]) -> Iterator[tuple[Setup, int]]:
    """Give the setup and seed of each run that a group can come to, whichever trials win."""
    rates = [rate for side in further_rates(group) for rate in side]
    grown = [_at_rate(trial, rate) for trial in group.trials for rate in rates]
    for trial in [*group.trials, *grown]:
        for setup in ladder(trial):
            yield from ((setup, seed) for seed in {*seeds, TUNING_SEED})


def further_rates(group: Group) -> list[list[float]]:
    """Give the rates that the grid may gain below it and above it, each side from the inside out.

    They go on in the ratio of the two rates at that edge, kept between 2 and 10.
    """
    rates = sorted(set(map(_rate, group.trials))) if group.doubles else []
    sides = []
    for edge, inner in [rates[:2], rates[:-3:-1]] if len(rates) > 1 else []:
        ratio = min(max(edge / inner, inner / edge, 2), 10) ** (1 if edge > inner else -1)
        further = [float(f"{edge * ratio**n:.2g}") for n in range(1, MAX_GROWTH + 1)]
        sides.append([rate for rate in further if rate <= 1])
    return sides


def settings_of(setup: Setup) -> TrainSettings:
    assert setup.train is not None
    return setup.train


class _Tuning:
    """Follows a group's trials from budget to budget, until one of them has no result yet."""

    def __init__(self, group: Group, folder: StudyFolder) -> None:
        self.group, self.folder = group, folder
        self.tried = [Tried(trial, []) for trial in group.competing]
        self.winner: Trial | None = None
        self.is_settled = True

    def follow(self) -> None:
        racing = list(self.tried)
        for steps in settings_of(racing[0].trial.setup).budgets if racing else ():
            ranked = self._race(racing, steps)
            while self.is_settled and ranked and (grown := self._beyond_edge(ranked)):
                self.tried.append(Tried(grown, []))
                ranked = self._race([*ranked, self.tried[-1]], steps)
            if not (self.is_settled and ranked and self.group.doubles):
                return
            best, most = ranked[0], max(FEW_TRIALS, math.ceil(len(ranked) / 2))
            racing = [one for one in ranked[:most] if not self._plainly_loses(one, best)]
            fit = self.group.thresholds.fit
            is_clear = _last(best).fits(fit) and (len(racing) == 1 or _last(best).fits(SOLVED))
            if is_clear or has_enough(best.runs, fit):
                return

    def _race(self, racing: Sequence[Tried], steps: int) -> list[Tried]:
        """Take these trials to a budget, and rank those that have a result there, best first."""
        results = []
        for number, one in enumerate(self.tried, 1):
            if not any(one is other for other in racing):
                continue
            setup = one.trial.changed(steps=steps).setup if self.group.doubles else one.trial.setup
            if not (one.runs and one.runs[-1].setup is setup):
                label = f"{self.group.label}, trial {number}"
                one.runs.append(_untested(self.group, label, setup, TUNING_SEED, self.folder))
            run = one.runs[-1]
            if not (run.is_done() and (fit := run.folder.fit())):
                self.is_settled &= run.folder.failure() is not None
            elif not fit.diverged and fit.val_loss is not None:
                misses = self.group.doubles and not fit.fits(self.group.thresholds.fit)
                results.append((misses, fit.val_loss, number))
        ranked = [self.tried[number - 1] for *_, number in sorted(results)]
        self.winner = ranked[0].trial if ranked else self.winner
        return ranked

    def _beyond_edge(self, ranked: Sequence[Tried]) -> Trial | None:
        """Give the winner at the next rate, if its own is the smallest or the largest so far."""
        best, rate = ranked[0], _rate(ranked[0].trial)
        rates = [_rate(one.trial) for one in self.tried]
        rival = next((one for one in ranked if _rate(one.trial) != rate), None)
        if rival and not _is_lower(_last(best), _last(rival), TIE):
            return None
        for edge, side in zip((min(rates), max(rates)), further_rates(self.group), strict=False):
            if rate == edge and (untried := [other for other in side if other not in rates]):
                return _at_rate(best.trial, untried[0])
        return None

    def _plainly_loses(self, one: Tried, best: Tried) -> bool:
        ours, theirs = _last(one), _last(best)
        if theirs.fits(self.group.thresholds.fit) and not ours.fits(self.group.thresholds.fit):
            return True
        return _skill(ours) < _skill(theirs) - SKILL_BEHIND and _is_lower(theirs, ours, LOSS_BEHIND)


def _untested(group: Group, label: str, setup: Setup, seed: int, folder: StudyFolder) -> Run:
    if group.doubles:
        label += f", {settings_of(setup).steps:,} steps"
    return Run(label, setup, seed, folder.run(setup.run_name(seed)), group.eval, tested=False)


def _rate(trial: Trial) -> float:
    return settings_of(trial.setup).learning_rate


def _at_rate(trial: Trial, rate: float) -> Trial:
    own = {key: rate for key in trial.values if key.endswith("train.learning_rate")}
    return replace(trial.changed(learning_rate=rate), values={**trial.values, **own})


def _last(one: Tried) -> FitRecord:
    fit = one.runs[-1].folder.fit()
    assert fit is not None
    return fit


def _skill(fit: FitRecord) -> float:
    return fit.val_skill or 0.0


def _is_lower(ours: FitRecord, theirs: FitRecord, share: float) -> bool:
    """Tell whether our validation loss is lower than theirs by this share of it."""
    assert ours.val_loss is not None
    assert theirs.val_loss is not None
    return ours.val_loss < theirs.val_loss - share * abs(theirs.val_loss)
