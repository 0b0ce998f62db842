"""How long a run will train, from a second or two of real steps."""

import time
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

from outrange.core.examples import Example
from outrange.engine.hardware import choose_code_path, running_on
from outrange.engine.steps import make_optimizer, take_step
from outrange.engine.objectives import make_objective
from outrange.studies.setups import Setup

TIMING_SECONDS = 1.0


def training_seconds(setup: Setup, device: str) -> float:
    settings = setup.train
    assert settings is not None
    model = setup.new_model(0).to(device)
    path = choose_code_path(device, settings.precision, model)
    objective = make_objective(model, setup.task, settings, path)
    optimizer = make_optimizer(objective)
    # Only the start of the training set, since a large one takes long to draw.
    count, most = max(settings.batch_size, 256), setup.task.options.train_examples
    drawn = setup.task.sample("train", count if most == "fresh" else min(count, most), 0)
    examples = list(islice(cycle(drawn), count))

    def seconds_of(batch: Sequence[Example]) -> float:
        started = time.monotonic()
        take_step(objective, optimizer, batch, 0).item()
        return time.monotonic() - started

    with running_on(path):
        seconds_of(examples[:1])  # the first step also pays for starting up
        # A large model on a CPU is timed on part of a batch, and scaled by the tokens.
        size = 1
        while (last := seconds_of(examples[:size])) < TIMING_SECONDS and size < settings.batch_size:
            size = min(4 * size, settings.batch_size)
        times = [last]
        while sum(times) < TIMING_SECONDS and len(times) < settings.steps:
            times.append(seconds_of(examples[:size]))
    lengths = [example.length for example in examples]
    share = sum(lengths[:size]) / (settings.batch_size * fmean(lengths))
    return settings.steps * fmean(times) / share
