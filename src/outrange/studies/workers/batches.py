"""Which runs can train as one batched computation, and training them so."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from outrange.engine.checkpoints import History
from outrange.engine.hardware import running_on
from outrange.engine.loop import train_together
from outrange.engine.objectives.base import make_objective
from outrange.engine.objectives.stacked import can_batch, runs_that_fit
from outrange.runs.phases import code_path, path_so_far, prepare
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.runs.training import start_training, store_fit
from outrange.store.folders import fingerprint
from outrange.store.records import CodePath

GPU_RUNS_AT_ONCE = 32


def into_batches(runs: Sequence[Run], device: str, takers: int = 1) -> list[list[Run]]:
    """Runs of one shape go together, but in enough batches for each of the `takers` to get one."""
    alike: dict[str | int, list[Run]] = defaultdict(list)
    batchable: dict[str, bool] = {}
    for number, run in enumerate(runs):
        shape = _shape(run) if _most_at_once(run, device) > 1 else None
        if shape and run.setup.train and shape not in batchable:
            batchable[shape] = can_batch(run.setup.new_model(run.seed), run.setup.train)
        alike[shape if shape and batchable[shape] else number].append(run)
    batches = []
    for same in alike.values():
        count = max(math.ceil(len(same) / _most_at_once(same[0], device)), min(takers, len(same)))
        batches += [same[start::count] for start in range(count)]
    return batches


def _most_at_once(run: Run, device: str) -> int:
    if (settings := run.setup.train) is None:
        return 1
    return settings.runs_at_once or (GPU_RUNS_AT_ONCE if device.startswith("cuda") else 1)


def _shape(run: Run) -> str:
    setup = run.setup
    settings = {**setup.identity["train"], "learning_rate": None}
    # Every run of a batch computes as many tokens as the one with the most.
    length = round(2 * math.log2(setup.task.longest("train")))
    tokens = [len(setup.task.vocabulary), length, setup.task.has_position_ids]
    return fingerprint([setup.identity["model"], tokens, settings])


def fit_together(
    runs: Sequence[Run], device: str, device_is_named: bool, reporter: Reporter
) -> None:
    """Trains those that can be batched, and leaves the rest. The caller holds their locks."""
    if len(runs) == 1:
        return
    left = list({run.folder: run for run in runs if not run.folder.fit()}.values())
    # One that began alone goes on alone, so that it still repeats bit for bit.
    left = [run for run in left if not (began := path_so_far(run)) or began.batched]
    left.sort(key=lambda run: -run.setup.task.longest("train"))  # the first sizes a batch
    while len(left) > 1:
        first = left[0]
        model = first.setup.new_model(first.seed)
        path = code_path(first, model, device, device_is_named, reporter)
        assert first.setup.train is not None
        with running_on(path):
            objective = make_objective(model, first.setup.task, first.setup.train, path)
            most = min(runs_that_fit(objective), len(left)) if path.tuned else 1
            if most > 1:
                _fit(left[:most], path.model_copy(update={"batched": True}), reporter)
        left = left[max(most, 1) :]


def _fit(runs: Sequence[Run], path: CodePath, reporter: Reporter) -> None:
    label, settings = f"{runs[0].label} and {len(runs) - 1} more", runs[0].setup.train
    assert settings is not None
    with reporter.training(label, settings.steps) as show:

        def show_whole(history: History) -> None:  # each run counts only its share of the time
            show(replace(history, seconds=history.seconds * len(runs)))

        trainings = {}
        for run in runs:
            prepare(run, reporter)
            model = run.setup.new_model(run.seed).to(path.device)
            trainings[start_training(run, model, path, reporter, show_whole)] = run
        for ended in train_together(
            list(trainings), lambda text: reporter.note(f"{label}: {text}")
        ):
            store_fit(trainings[ended], ended, reporter)
