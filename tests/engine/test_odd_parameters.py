"""Layers whose parameters and buffers are unusual still train, resume and answer."""

import pytest
import torch
from shortcuts import few_examples
from torch import nn

import outrange
from outrange.engine.checkpoints import (
    History,
    load_checkpoint,
    load_weights,
    save_checkpoint,
    save_weights,
)
from outrange.engine.optimizers import new_optimizer
from outrange.engine.settings import TrainSettings

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize("number", [10, 32])
def test_it_trains_goes_on_and_answers(case, number, capsys):
    case(number)

    def run(out, steps):
        changes = {"train.steps": steps, "tasks.train_examples": 256}
        return outrange.run_study("study.toml", out, overrides=changes)

    with few_examples():
        for steps in 6, 9:
            longer = run("out", steps)
        fresh = run("fresh", 9)
    assert "resuming at step 5" in capsys.readouterr().err
    assert longer.summary.groups[0].splits == fresh.summary.groups[0].splits != {}
    run = longer.summary.groups[0].runs[0].run
    assert len(outrange.predict(f"out/runs/{run}", "3143143").answer) == 5


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float64])
def test_a_checkpoint_keeps_any_type_exactly(tmp_path, dtype, optimizer):
    def start():
        model = nn.Linear(16, 16, dtype=dtype)
        return model, new_optimizer(model, TrainSettings.parse({"optimizer": optimizer}))

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(16, dtype=dtype)).abs().sum().backward()
        optimizer.step()
        return model.weight.detach().clone()

    first, second, path = start(), start(), tmp_path / "checkpoint.safetensors"
    before = step(*first)
    save_checkpoint(path, *first, History(step=1))
    assert load_checkpoint(path, *second).step == 1
    assert torch.equal(step(*first), after := step(*second))
    assert not torch.equal(before, after)


@pytest.mark.parametrize("at_first", ["absent", None, torch.ones(1)])
def test_a_buffer_is_loaded_in_the_shape_that_it_grew_to(tmp_path, at_first):
    trained, new = (nn.Sequential(nn.Linear(2, 2)) for _ in range(2))
    if not isinstance(at_first, str):
        new[0].register_buffer("table", at_first)
    trained[0].register_buffer("table", torch.arange(5.0))
    save_weights(tmp_path / "weights.safetensors", trained)
    load_weights(tmp_path / "weights.safetensors", new)
    assert new[0].table.tolist() == [0, 1, 2, 3, 4]
