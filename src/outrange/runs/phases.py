"""Finishes a run: an optional fit, then predict, then score. What is stored is not done again."""

from typing import Any

from outrange.core.files import remove_partial_files
from outrange.engine.checkpoints import load_weights, lost_state
from outrange.engine.code_paths import choose_path
from outrange.engine.hardware import available_devices, running_on
from outrange.models.base import Model
from outrange.runs.configs import store_config
from outrange.runs.init_from import ancestors
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.runs.testing import draw_tests, test_model
from outrange.runs.training import fit_alone
from outrange.store.records import CodePath


def prepare(run: Run, reporter: Reporter) -> None:
    """Clear up after whatever stopped the last attempt. The caller holds the folder's lock."""
    folder = run.folder
    remove_partial_files(folder.path, folder.path / "tests", *folder.path.glob("sources/**/"))
    if folder.config() is None:
        store_config(run.setup, run.seed, run.folder)
    has_model = folder.weights.exists() and not lost_state(folder.weights)
    if run.setup.train and folder.fit() and not has_model:
        reporter.note(f"{run.label}: a test needs its weights, so it is trained again")
        folder.forget_training()


def finish_run(run: Run, device: str, device_is_named: bool, reporter: Reporter) -> None:
    """Do what is left. The caller holds the folder's lock."""
    prepare(run, reporter)
    model = run.setup.new_model(run.seed)
    path = code_path(run, model, device, device_is_named, reporter)
    with running_on(path):
        tally = draw_tests(run)
        if (fit := run.folder.fit()) is None:
            fit = fit_alone(run, model, path, reporter, tally)
        elif run.setup.train:
            load_weights(run.folder.weights, model)
        else:
            model.load_pretrained()
        run.folder.clear_progress()
        if not fit.diverged and run.tested:
            reporter.note(f"{run.label}: testing on {', '.join(run.missing_tests())}")
            # The study's checks have asked for trust in those runs.
            earlier = list(ancestors(run.setup, True))
            test_model(run, model, path, fit, earlier, tally)


def path_so_far(run: Run) -> CodePath | None:
    """None with nothing to go on from: it then takes this command's share of the machine."""
    has_begun = run.folder.checkpoint.exists() or run.folder.weights.exists()
    started = run.folder.environment() if has_begun else None
    return started.code_path if started else None


def code_path(
    run: Run, model: Model[Any], device: str, device_is_named: bool, reporter: Reporter
) -> CodePath:
    """It also moves the model to the path's device."""
    before, notify = path_so_far(run), reporter.about(run.label)
    if before and before.device in ([device] if device_is_named else available_devices()):
        device = before.device
    elif before:
        notify(f"it moves from {before.device} to {device}, so it will not repeat bit for bit")
    return choose_path(model, run.setup.task, run.setup.train, device, notify, before)
