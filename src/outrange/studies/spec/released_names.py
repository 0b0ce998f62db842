"""Gives a study's trials the names under which earlier releases stored them, where that is safe.

Before 0.3.0, no model had `mark_start`. Such a run is kept unless its task cannot be learned
without the mark. `runs/migrations.py` judges the runs of users' code.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from outrange.runs.migrations import (
    as_earlier_releases_named,
    change_of_conditions,
    doubt_about,
    stored_code_of,
    unrecorded_conditions,
)
from outrange.runs.setups import Setup
from outrange.runs.start_marks import starts_of, stored_mark
from outrange.store.folders import RunFolder, StudyFolder
from outrange.studies.spec.groups import TUNING_SEED, Group, Trial
from outrange.usercode.storing import CodeConfig


def keep_released_names(
    groups: Sequence[Group], seeds: Sequence[int], folder: StudyFolder, note: Callable[[str], None]
) -> list[Group]:
    def stored(setup: Setup) -> list[RunFolder]:
        runs = (folder.run(setup.run_name(seed)) for seed in {*seeds, TUNING_SEED})
        return [run for run in runs if (run.path / "config.json").exists()]

    def named(group: Group, trial: Trial) -> Trial:
        setup = trial.setup
        if stored(setup):
            return trial
        for released in as_earlier_releases_named(setup):
            if not (old := stored(released)):
                continue
            if doubt := next(filter(None, (doubt_about(released, run) for run in old)), None):
                say_why(group.label, doubt)
                return trial
            if unrecorded := unrecorded_conditions(released, old[0]):
                note(
                    f"{group.label}: its stored runs did not record the {unrecorded}, and are "
                    "kept. If that differed in their training, train them in a new folder."
                )
            return replace(trial, setup=released)
        if change := setup.code and change_of_conditions(setup, stored_code()):
            say_why(group.label, change)
        return trial

    @cache
    def say_why(label: str, reason: str) -> None:
        note(f"{label}: {reason}, so it is trained again. The old runs stay in {folder.path}.")

    @cache
    def stored_code() -> list[CodeConfig]:
        return [code for run in folder.runs() for code in stored_code_of(run)]

    def kept(group: Group) -> tuple[Trial, ...]:
        """All of its trials have the mark or none, so that tuning compares like with like."""
        trials = tuple(named(group, trial) for trial in group.trials)
        if any(stored(trial.setup) for trial in trials if trial.unmarked):
            return trials
        plain = {
            number: named(group, Trial(trial.values, trial.unmarked))
            for number, trial in enumerate(trials)
            if trial.unmarked and trial.unmarked.run_name(TUNING_SEED) not in asked
        }
        old = [run for trial in plain.values() for run in stored(trial.setup)]
        if not old or any(stored_mark(run) != "auto" for run in old):
            return trials
        if starts_of(trials[0].setup).need_telling_apart:
            note(
                f"{group.label}: the stored model could not tell apart equal tokens at the start, "
                "as this task needs, so it is trained again with mark_start. The old runs stay, "
                f"as in {old[0].path}"
            )
            return trials
        note(
            f"{group.label}: its stored runs have no mark on the first token, and are kept. "
            "Set mark_start = true to train it with one, as in a new folder."
        )
        return tuple(plain.get(number, trial) for number, trial in enumerate(trials))

    # A model that is compared with its unmarked twin must not share that twin's runs.
    asked = {trial.run_name for group in groups for trial in group.trials if not trial.unmarked}
    return [replace(group, trials=kept(group)) for group in groups]
