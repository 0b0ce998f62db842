"""Takes one run through its phases. `finish_run` shows them in order."""

from collections.abc import Mapping, Sequence
from typing import Any

from outrange.core.examples import Example
from outrange.core.files import remove_partial_files
from outrange.engine.checkpoints import load_weights
from outrange.engine.checks import check_trained
from outrange.engine.code_paths import choose_path
from outrange.engine.hardware import available_devices, running_on
from outrange.models.base import Model
from outrange.runs.challenging import challenge_run
from outrange.runs.init_from import ancestors
from outrange.runs.overlap import OverlapCounter, seen_in_training
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.runs.stored import store_config
from outrange.runs.testing import TorchModelUnderTest, draw_tests, test_run
from outrange.runs.training import train_run, validate_run
from outrange.store.records import CodePath, FitRecord


def finish_run(run: Run, device: str, device_is_named: bool, reporter: Reporter) -> None:
    """Train, check, test and challenge a run, and skip each phase whose record is stored.

    Its study has checked the untrained model already, and the caller holds the folder's lock.
    """
    _clear_up(run, reporter)
    model = run.setup.new_model(run.seed)
    path = _choose_code_path(run, model, device, device_is_named, reporter)
    with running_on(path):
        # Tests are drawn first, so that their overlap with training is counted as it goes.
        counter = OverlapCounter((run.trained_as or run.setup).task, draw_tests(run))
        fit = _load_stored(run, model) or train_run(run, model, path, reporter, counter)
        if run.lacks_validation():
            validate_run(run, model, path, fit)
        if fit.diverged:
            return
        if counter.tests:
            reporter.note(f"{run.label}: testing on {', '.join(counter.tests)}")
            _check(run, model, path, counter.tests)
            _test(run, model, path, fit, counter)
        if run.lacks_challenge():
            reporter.note(f"{run.label}: searching for a wrong answer")
            challenge_run(run, TorchModelUnderTest(run.setup, model, path))


def _clear_up(run: Run, reporter: Reporter) -> None:
    """Clear up after whatever stopped the last attempt."""
    folder = run.folder
    remove_partial_files(folder.path, folder.path / "tests", *folder.path.glob("sources/**/"))
    remove_partial_files(folder.kept(0).parent)
    if folder.config() is None:
        store_config(run.setup, run.seed, run.folder)
    if folder.fit() and not run.can_be_loaded():
        reporter.note(f"{run.label}: a test needs its weights, so it is trained again")
        folder.forget_training()


def _choose_code_path(
    run: Run, model: Model[Any], device: str, device_is_named: bool, reporter: Reporter
) -> CodePath:
    """Choose the device, precision and threads, and move the model. A begun run keeps its own."""
    has_begun = run.folder.checkpoint.exists() or run.folder.weights.exists()
    started = run.folder.environment() if has_begun else None
    before, notify = started.code_path if started else None, reporter.about(run.label)
    if before and before.device in ([device] if device_is_named else available_devices()):
        device = before.device
    elif before:
        notify(f"it moves from {before.device} to {device}, so it will not repeat bit for bit")
    return choose_path(model, run.setup.model_task, run.setup.train, device, notify, before)


def _load_stored(run: Run, model: Model[Any]) -> FitRecord | None:
    """If the run's training is finished, give the model its weights, and return its record."""
    if (fit := run.folder.fit()) is None:
        return None
    if run.setup.train:
        load_weights(run.folder.weights, model)
    else:
        model.load_pretrained()
    run.folder.clear_progress()
    return fit


def _check(
    run: Run, model: Model[Any], path: CodePath, tests: Mapping[str, Sequence[Example]]
) -> None:
    """Check the trained model on each split that has no scores yet: training can open a leak."""
    unscored = {split: tests[split] for split in run.missing_tests()}
    check_trained(model, run.setup.model_task, run.setup.train, path, unscored)


def _test(
    run: Run, model: Model[Any], path: CodePath, fit: FitRecord, counter: OverlapCounter
) -> None:
    earlier = list(ancestors(run.setup, trust_code=True))  # the study's checks have asked for it
    seen = seen_in_training(model, run.seed, fit, earlier, counter, run.setup.mixture)
    test_run(run, TorchModelUnderTest(run.setup, model, path), counter.tests, seen)
