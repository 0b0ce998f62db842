"""Reads a study's pretrained checkpoints, and sets aside the runs of one that has changed.

A run's name has only the name of a checkpoint on the hub, so that planning needs no network.
Its hub.json says what that name stood for.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch
from safetensors import safe_open

from outrange.core.errors import InputError, located
from outrange.models.base import Predictor
from outrange.models.frames.stack import Stack, StackOptions
from outrange.models.hf import HfOptions, fetch_model, model_digest
from outrange.models.pretrained import COMMIT, digest_of, fetch_rows, is_changeable
from outrange.readers.answers import as_predictions
from outrange.runs.run import Run
from outrange.runs.setups import Setup
from outrange.store.checksums import is_intact
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records import DamagedError, HubOption, HubVersion
from outrange.studies.budgets import Course
from outrange.studies.plan import CheckedStudy
from outrange.studies.spec.groups import Group, Trial
from outrange.usercode import faults_as_input_errors

ANSWERS_COMPARED = 32
"""Of each test, for a run that has no hub.json."""


def read_checkpoints(
    checked: CheckedStudy, folder: StudyFolder, note: Callable[[str], None]
) -> CheckedStudy:
    """Give the study with each checkpoint on the hub pinned to its present commit.

    One that cannot be had stops the study before any training, unless its runs are all trained.
    """
    look_up = cache(_look_up)

    def is_trained(group: Group) -> bool:
        course = Course(group, folder)
        runs = [*course.trial_runs(), *map(course.seed_run, checked.study.seeds)]
        return all(run.folder.fit() for run in runs)

    def pinned(group: Group, trial: Trial) -> Trial:
        if not (needed := checked.checkpoints[trial.run_name]):
            return trial
        setup, options = trial.setup, trial.setup.model_part.options
        option: HubOption = "checkpoint" if isinstance(options, HfOptions) else "embedding"
        name = dict(options)[option] if isinstance(options, HfOptions | StackOptions) else None
        with located(group.label), faults_as_input_errors():
            if name in needed and is_changeable(name):
                try:
                    setup = replace(setup, hub=look_up(option, name))
                except InputError:
                    if not is_trained(group):
                        raise
                    note(f"{group.label}: {name} cannot be had, so it is not checked for changes")
                for aside in _set_aside_outdated(setup, group, folder, checked.device):
                    note(f"{group.label}: {name} has changed. The old run is kept as {aside}")
            if not is_trained(group):
                setup.new_model(0).load_pretrained()
        return replace(trial, setup=setup)

    groups = [replace(g, trials=tuple(pinned(g, t) for t in g.trials)) for g in checked.groups]
    return replace(checked, groups=groups)


def record_versions(runs: Iterable[Run]) -> None:
    """Store which commit each run is about to read."""
    for run in runs:
        if run.setup.hub and run.folder.hub() is None:
            run.folder.save(run.setup.hub)


def _look_up(option: HubOption, name: str) -> HubVersion:
    """Without a network, the hub's library answers from its cache."""
    is_model = option == "checkpoint"
    snapshot = fetch_model(name) if is_model else fetch_rows(name)
    digest = (model_digest if is_model else digest_of)(str(snapshot))
    commit = snapshot.name if re.fullmatch(COMMIT, snapshot.name) else None
    return HubVersion(option=option, commit=commit, digest=digest)


def _set_aside_outdated(
    setup: Setup, group: Group, study: StudyFolder, device: str
) -> Iterator[str]:
    """Give the new name of each run that read other files than the checkpoint has now."""
    if (now := setup.hub) is None:
        return
    for folder, seed in _stored_runs(setup, study):
        if folder.hub() == now:
            continue
        with folder.locked():
            if stored := folder.hub():
                is_same = stored.digest == now.digest
            elif setup.train:
                is_same = _rows_repeat(setup, seed, folder)
            else:
                is_same = _answers_repeat(setup, seed, folder, group, device)
            if not is_same:
                yield folder.set_aside().name
            folder.save(now)


def _stored_runs(setup: Setup, study: StudyFolder) -> list[tuple[RunFolder, int]]:
    """Give its runs with their seeds, and those of the other steps and rates that it may reach."""
    found, setups = [], {}
    for folder in study.runs():
        with suppress(DamagedError):
            if (config := folder.config()) is None:
                continue
            steps, rate = key = tuple(map((config.train or {}).get, ("steps", "learning_rate")))
            if setup.train and config.train and key not in setups:
                setups[key] = setup.trained_with(steps=steps, learning_rate=rate)
            if setups.get(key, setup).run_name(config.seed) == folder.path.name:
                found.append((folder, config.seed))
    return found


def _rows_repeat(setup: Setup, seed: int, folder: RunFolder) -> bool:
    """Judge a run of release 0.2.0 or earlier by the frozen rows among its weights."""
    model = setup.new_model(seed)
    if not isinstance(model, Stack) or (setup.train and setup.train.init_from):
        return True  # its rows are not the checkpoint's
    model.load_pretrained()
    rows = model.embedding.weight
    for path, prefix in (folder.weights, ""), (folder.checkpoint, "model/"):
        if path.is_file() and is_intact(path):
            with safe_open(path, "pt") as file:
                stored = file.get_tensor(f"{prefix}embedding.weight")
            # Lengths and angles are compared, since machines may turn the rows differently.
            before, now = stored @ stored.T, rows @ rows.T
            return torch.allclose(before, now, rtol=0, atol=1e-4 * float(now.max()))
    return True  # nothing shows a change


def _answers_repeat(setup: Setup, seed: int, folder: RunFolder, group: Group, device: str) -> bool:
    """Judge an untrained run of release 0.2.0 or earlier by its first answers on each split."""
    tests = {s: n for s, n in group.eval.test_names(setup).items() if folder.has_examples(n)}
    if not tests or not isinstance(model := setup.new_model(seed), Predictor):
        return True
    model.to(device).eval().load_pretrained()
    for split, name in tests.items():
        stored = folder.examples(name)["pred"]
        examples = setup.task.sample(split, len(stored), seed)[:ANSWERS_COMPARED]
        with torch.no_grad():
            given = as_predictions(model.predict(examples), examples, setup.task.vocabulary)
        answers = [prediction.forced for prediction in given]
        if answers != stored[: len(answers)].tolist():
            return False
    return True
