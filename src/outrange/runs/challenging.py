"""The challenge phase of a run, and the longer search that `outrange challenge` makes."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.core.randomness import derive_seed
from outrange.engine.hardware import running_on
from outrange.engine.position_ids import check_fits
from outrange.runs.run import Run
from outrange.runs.testing import TorchModelUnderTest
from outrange.runs.trained import load, under_test
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records import RunConfig
from outrange.store.study_record import StudyRecord
from outrange.tasks.fair_inputs import can_be_challenged
from outrange.tasks.position_ids import with_position_ids
from outrange.verdicts.evidence.challenge import Challenge, Effort, StoredChallenge
from outrange.verdicts.findings import Verdict

# A challenge reads this share of the tokens that training and testing have read. With the making
# and scoring of its inputs, that comes to under a fifth of a small run's time.
SHARE_OF_TOKENS = 0.15
# Where the tests hold plenty of wrong answers, these tries are enough to shrink one.
TRIES_TO_SHRINK = 1000


def challenge_run(run: Run, model: TorchModelUnderTest) -> None:
    """Challenge a tested run. One that does not generalize only has a wrong answer shrunk."""
    stored = StoredChallenge(run.folder, run.test_names())
    effort = _usual_effort(stored, model)
    if run.verdict_of_tests() != Verdict.GENERALIZES:
        effort = replace(effort, tries=TRIES_TO_SHRINK, has_families=False)
    stored.save(_collect(stored, model, run.seed, effort))


def challenge(
    run: str | PathLike[str],
    seconds: float = 60.0,
    *,
    device: str = "auto",
    trust_code: bool = False,
) -> Challenge:
    """Search a finished run's model for a wrong answer, for longer than its study did.

    The families and the first tries are those of the study. The result is stored with the run if
    it made more tries, so the next report shows it.

    Args:
        run: The run's folder, in a study's runs/.
        seconds: The search goes on for at least so long, unless it runs out of inputs.
        device: A torch device, or "auto" for the best one here.
        trust_code: Whether to run stored code that this user has not trained.
    """
    if not 0 <= seconds < math.inf:
        raise InputError(f"cannot search for {seconds} seconds. Give a number from 0 up.")
    trained, folder = load(run, device=device, trust_code=trust_code), RunFolder(Path(run))
    if not can_be_challenged(trained.task):
        raise InputError(
            f"{run} cannot be challenged, since its task has no rule over symbols to answer new "
            "inputs with. Choose a run of a task of tokens other than file."
        )
    model = under_test(trained)
    stored = StoredChallenge(folder, _tests_of(folder, set(trained.task.splits)))
    effort = replace(_usual_effort(stored, model), until=time.monotonic() + seconds)
    with model.setup.beside_its_data(), running_on(model.path):
        found = _collect(stored, model, folder.finished_config().seed, effort)
    with folder.locked():
        if (before := stored.read()) is None or found.tries > before.tries:
            stored.save(found)
    return found


def _tests_of(folder: RunFolder, known: set[str]) -> Mapping[str, str]:
    """Find the run's tests by split: those that its study names, or else those in its folder."""
    path = folder.path.resolve()
    study = StudyFolder(path.parent.parent).record()
    named = _tests_in_study(study, path.name, folder.finished_config()) if study else None
    names = named.values() if named else sorted(file.stem for file in folder.test_files("json"))
    found = {t.split: name for name in names if (t := folder.test(name)) and t.split in known}
    if "id" not in found or (named and found != named):
        raise InputError(f"{folder.path} has not been tested. Run its study again first.")
    return found


def _tests_in_study(study: StudyRecord, run: str, config: RunConfig) -> dict[str, str] | None:
    """Of the rows that share a run, choose the one that is tested as the run is loaded."""
    ranges = {task.label: task.config.options for task in study.tasks}
    rows = [
        (ranges[group.task] != config.task.options, entry.tests)
        for group in study.groups
        for entry in group.runs
        if entry.run == run and not group.variant
    ]
    return min(rows, key=lambda row: row[0])[1] if rows else None


def _usual_effort(stored: StoredChallenge, model: TorchModelUnderTest) -> Effort:
    """Measure out the work by the run's own, in tokens, which no clock or machine changes."""
    task, fit, tokens = model.setup.task, stored.folder.fit(), 0.0
    for split, name in stored.tests.items():
        table = stored.folder.examples(name)
        examples = map(task.solve, table["input"].head(32))
        lengths = [example.length for example in examples]
        read = len(table) + (fit.examples_seen if fit and split == "id" else 0)
        tokens += read * sum(lengths) / len(lengths)
    return Effort(tokens=SHARE_OF_TOKENS * tokens)


def _collect(
    stored: StoredChallenge, model: TorchModelUnderTest, seed: int, effort: Effort
) -> Challenge:
    task = model.setup.task
    assert can_be_challenged(task)

    def fits(example: Example) -> bool:
        try:
            check_fits(model.model, task, with_position_ids(task, [example]))
        except InputError:
            return False
        return True

    torch.manual_seed(derive_seed(seed, "challenge"))
    return stored.collect(model, task, seed, effort, fits)
