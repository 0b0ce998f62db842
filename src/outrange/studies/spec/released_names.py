"""Finds the runs that earlier releases stored under other names, so that they are kept.

Release 0.1.0 named a run by one file of the user's, and left out its neighbors and data. Such a
run keeps its name where the rest can be shown to be what it was trained with. Before 0.3.0, no
model had `mark_start`. Such a run is kept unless its task cannot be learned without the mark.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from outrange.engine.checkpoints import load_weights
from outrange.engine.data import validation_examples
from outrange.runs.setups import Setup
from outrange.runs.start_marks import starts_of, stored_mark
from outrange.runs.testing import mean_loss, predict_examples
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records.training import CodePath, FitRecord
from outrange.studies.spec.groups import TUNING_SEED, Group, Trial

LOSS_TOLERANCE = {"fp32": 1e-5, "bf16": 1e-2}


def keep_released_names(
    groups: Sequence[Group], seeds: Sequence[int], folder: StudyFolder, note: Callable[[str], None]
) -> list[Group]:
    def stored(setup: Setup) -> list[RunFolder]:
        runs = (folder.run(setup.run_name(seed)) for seed in {*seeds, TUNING_SEED})
        return [run for run in runs if (run.path / "config.json").exists()]

    def named(group: Group, trial: Trial) -> Trial:
        setup = trial.setup
        task, model = setup.task_part.as_released(), setup.model_part.as_released()
        released = replace(setup, task_part=task, model_part=model)
        if not setup.code or released.identity == setup.identity:
            return trial
        if not (old := stored(released)) or stored(setup):
            return trial
        if all(_is_unchanged(released, run) for run in old):
            return replace(trial, setup=released)
        note(
            f"{group.label}: the files that its code imports or reads may have changed since it "
            f"was trained, so it is trained again. The old runs stay, as in {old[0].path}"
        )
        return trial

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


def _is_unchanged(setup: Setup, run: RunFolder) -> bool:
    with suppress(Exception):  # old weights need not fit the new code at all
        if (config := run.config()) and config.code:  # it has been shown before
            stored = {code.digest for code in config.code.values()}
            return stored == {named.digest for named in setup.code.values()}
        if config and (fit := run.fit()):
            return _files_are_older(setup, run, fit) and _loss_repeats(setup, run, config.seed, fit)
    return False


def _files_are_older(setup: Setup, run: RunFolder, fit: FitRecord) -> bool:
    began = min(copy.stat().st_mtime for copy in run.path.glob("sources/*/*"))
    if (run.path / "fit.json").stat().st_mtime - began < fit.seconds:
        return False  # a copy of the folder, whose times are those of the copying
    for named in setup.code.values():
        if namespace := named.code.namespace:
            others = [m.path for m in namespace.modules.values() if m.digest[:16] != named.named_by]
            for path in [*others, *namespace.data.paths.values()]:
                if path.exists() and max(path.stat().st_mtime, path.stat().st_ctime) >= began:
                    return False
    return True


def _loss_repeats(setup: Setup, run: RunFolder, seed: int, fit: FitRecord) -> bool:
    """That release could take another folder's neighbor of the same name, however old."""
    model, environment = setup.new_model(seed), run.environment()
    load_weights(run.weights, model)
    path = CodePath(device="cpu", precision="fp32", threads=1)
    examples = validation_examples(setup.task, seed)
    loss = mean_loss(predict_examples(setup, model, path, examples, False))
    tolerance = LOSS_TOLERANCE[environment.code_path.precision if environment else "fp32"]
    return math.isclose(loss or 0, fit.val_loss or -1, rel_tol=tolerance, abs_tol=1e-6)
