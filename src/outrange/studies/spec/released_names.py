"""Finds the runs that earlier releases stored under other names, so that they are kept.

Release 0.1.0 named a run by one file of the user's, and left out its neighbors and data. Such a
run keeps its name where the rest can be shown to be what it was trained with. Before 0.3.0, no
model had `mark_start`. Such a run is kept unless its task cannot be learned without the mark.
Nor did a name cover the variables and packages that the code uses, while it did cover credentials.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from outrange.core.errors import InputError
from outrange.engine.checkpoints import load_weights
from outrange.engine.data import validation_examples
from outrange.runs.setups import Setup
from outrange.runs.start_marks import starts_of, stored_mark
from outrange.runs.testing import TorchModelUnderTest
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records import CodePath, FitRecord
from outrange.studies.spec.groups import TUNING_SEED, Group, Trial
from outrange.usercode.conditions import PACKAGE
from outrange.usercode.storing import CodeConfig, NamedCode

LOSS_TOLERANCE = {"fp32": 1e-5, "bf16": 1e-2}
_RELEASED_DIGESTS: list[Callable[[NamedCode], str]] = [
    lambda named: named.plain_digest,  # 0.2.0
    lambda named: named.code.released_digest(),  # 0.1.0
]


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
        for digest in _RELEASED_DIGESTS:
            task, model = (part.as_released(digest) for part in (setup.task_part, setup.model_part))
            released = replace(setup, task_part=task, model_part=model)
            if released.identity == setup.identity or not (old := stored(released)):
                continue
            if doubt := next(filter(None, (_doubt(released, run) for run in old)), None):
                say_why(group.label, doubt)
                return trial
            if unrecorded := _unrecorded(released, old[0]):
                note(
                    f"{group.label}: its stored runs did not record the {unrecorded}, and are "
                    "kept. If that differed in their training, train them in a new folder."
                )
            return replace(trial, setup=released)
        if change := setup.code and _change_of_conditions(setup, stored_code()):
            say_why(group.label, change)
        return trial

    @cache
    def say_why(label: str, reason: str) -> None:
        note(f"{label}: {reason}, so it is trained again. The old runs stay in {folder.path}.")

    @cache
    def stored_code() -> list[CodeConfig]:
        return [code for run in folder.runs() for code in _code_of(run)]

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


def _code_of(run: RunFolder) -> list[CodeConfig]:
    with suppress(InputError):  # damage is dealt with where the run is used
        return list(config.code.values()) if (config := run.config()) else []
    return []


def _change_of_conditions(setup: Setup, stored: list[CodeConfig]) -> str | None:
    """Why the folder's runs of the same code are not this one's, if its conditions are why."""
    for named in setup.code.values():
        changes = [named.changes_since(config) for config in stored if named.is_stored_as(config)]
        if fewest := min(changes, key=len, default=None):
            return " and ".join(fewest)
    return None


def _unrecorded(setup: Setup, run: RunFolder) -> str:
    if any(code.conditions is not None for code in _code_of(run)):
        return ""
    return ", ".join(sorted({key for named in setup.code.values() for key in named.conditions}))


def _doubt(setup: Setup, run: RunFolder) -> str | None:
    """Why a run under an earlier release's name cannot be taken for this setup's, if it cannot."""
    if not _has_the_same_files(setup, run):
        return "the files that its code imports or reads may have changed since it was trained"
    if not (unrecorded := _unrecorded(setup, run)):
        return _change_of_conditions(setup, _code_of(run))
    return None if _met_the_same(setup, run) else f"its stored runs did not record the {unrecorded}"


def _has_the_same_files(setup: Setup, run: RunFolder) -> bool:
    named = setup.code.values()
    if stored := _code_of(run):
        return all(any(map(one.is_stored_as, stored)) for one in named)
    if all(one.named_by == one.plain_digest for one in named):
        return True  # its name covers them
    with suppress(Exception):
        return bool(
            (fit := run.fit()) and _files_are_older(setup, run, fit) and _loss_repeats(setup, run)
        )
    return False


def _met_the_same(setup: Setup, run: RunFolder) -> bool:
    """Whether a run that recorded no conditions can be taken to have met today's."""
    codes = [named.code for named in setup.code.values()]
    # A variable may act in training alone, where no loss of the final weights shows it.
    if any(code.namespace.data.switches() for code in codes if code.namespace):
        return False
    with suppress(Exception):
        if run.weights.exists() and (fit := run.fit()) and not fit.diverged:
            return _loss_repeats(setup, run)
        return all(key.startswith(PACKAGE) for code in codes for key in code.conditions())
    return False


def _files_are_older(setup: Setup, run: RunFolder, fit: FitRecord) -> bool:
    began = min(copy.stat().st_mtime for copy in run.path.glob("sources/*/*"))
    if (run.path / "fit.json").stat().st_mtime - began < fit.seconds:
        return False  # a copy of the folder, whose times are those of the copying
    for named in setup.code.values():
        if namespace := named.code.namespace:
            plain = namespace.plain_digests()
            others = [
                m.path for m in namespace.modules.values() if plain[m.key][:16] != named.named_by
            ]
            for path in [*others, *namespace.data.paths.values()]:
                if path.exists() and max(path.stat().st_mtime, path.stat().st_ctime) >= began:
                    return False
    return True


def _loss_repeats(setup: Setup, run: RunFolder) -> bool:
    """Whether today's code gives the stored validation loss. Old weights need not fit it at all."""
    seed, fit = run.finished_config().seed, run.fit()
    assert fit is not None
    model, environment = setup.new_model(seed), run.environment()
    load_weights(run.weights, model)
    path = CodePath(device="cpu", precision="fp32", threads=1)
    examples = validation_examples(setup.task, seed)
    loss = TorchModelUnderTest(setup, model, path).loss(examples)
    tolerance = LOSS_TOLERANCE[environment.code_path.precision if environment else "fp32"]
    return math.isclose(loss or 0, fit.val_loss or -1, rel_tol=tolerance, abs_tol=1e-6)
