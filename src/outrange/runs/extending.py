"""Lets a run go on from a shorter one, as far as the two would have taken the same steps."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from filelock import Timeout

from outrange.core.files import write_file
from outrange.runs.migrations import older_fault
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.store.checksums import is_intact
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records import DamagedError


def go_on_from_shorter(
    runs: Sequence[Run], study: StudyFolder, device: str, reporter: Reporter
) -> None:
    """Give each run that has not begun the best checkpoint that the folder has for it.

    What an older release stored wrongly is no start to go on from, and is set aside.
    """
    trained = [run for run in runs if run.setup.train]
    is_needed = any(run.setup.code or not _has_begun(run.folder) for run in trained)
    lengths = sorted(_lengths_with_checkpoints(study), reverse=True) if is_needed else []
    for run in trained:
        shorter = _shorter_runs(run, study, lengths)
        with suppress(Timeout, DamagedError):
            _set_aside_if_wrong(run, bool(shorter), reporter)
        for steps, folder in shorter.items():
            with suppress(Timeout, DamagedError):
                if _take_over(run, folder, steps, device):
                    reporter.note(f"{run.label}: it goes on from its run of {steps:,} steps")
                    break


def _shorter_runs(run: Run, study: StudyFolder, lengths: Sequence[int]) -> dict[int, RunFolder]:
    """Find the same run's shorter forms that have a checkpoint to go on from, by their steps."""
    settings, found = run.setup.train, {}
    assert settings is not None
    for steps in (steps for steps in lengths if steps < settings.steps):
        setup = replace(run.setup, train=settings.model_copy(update={"steps": steps}))
        if (folder := study.run(setup.run_name(run.seed))).before_decay.exists():
            found[steps] = folder
    return found


def _set_aside_if_wrong(run: Run, may_be_extended: bool, reporter: Reporter) -> None:
    """Make a fresh run of one that an older release got wrong."""
    folder = run.folder
    if not _has_begun(folder):
        return
    environment, is_resumed = folder.environment(), may_be_extended or folder.fit() is None
    if fault := older_fault(run.setup, run.seed, folder, is_resumed):
        with folder.locked():
            if _has_begun(folder) and folder.environment() == environment:  # or another was quicker
                kept = f"The old run is kept as {folder.set_aside().name}"
                reporter.note(f"{run.label}: {fault}, so it is trained again. {kept}")


def _has_begun(folder: RunFolder) -> bool:
    return folder.checkpoint.exists() or folder.fit() is not None


def _lengths_with_checkpoints(study: StudyFolder) -> set[int]:
    lengths = set()
    for folder in filter(lambda folder: folder.before_decay.exists(), study.runs()):
        with suppress(DamagedError):
            if (config := folder.config()) and config.train:
                lengths.add(config.train["steps"])
    return lengths


def _take_over(run: Run, shorter: RunFolder, steps: int, device: str) -> bool:
    """Copy the shorter run's checkpoint, code path and kept weights, if sound. Say if it did."""
    assert run.setup.train is not None
    folder = run.folder
    shared_steps = run.setup.train.model_copy(update={"steps": steps}).steps_before_decay
    if _has_begun(folder) or not (environment := shorter.environment()):
        return False
    if device not in ("auto", environment.code_path.device) or not is_intact(shorter.before_decay):
        return False
    if (config := shorter.config()) and any(code.late for code in config.code.values()):
        return False  # it read a file that its name does not cover, which may have changed since
    if older_fault(run.setup, run.seed, shorter, is_resumed=True):
        return False
    with folder.locked(wait=False):
        if _has_begun(folder):
            return False
        folder.save(environment)
        for step in shorter.kept_steps():
            if step <= shared_steps:
                write_file(folder.kept(step), shorter.kept(step).read_bytes())
        write_file(folder.checkpoint, shorter.before_decay.read_bytes())
    return True
