"""Schedules, and going on from a finished run."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shortcuts import cheapen, skip_page

import outrange
from helpers import small_study, weights_of
from outrange.engine.settings import TrainSettings


@pytest.fixture
def run(monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)

    def call(out, steps, **train):
        study = small_study(train={"steps": steps, "batch_size": 8, "warmup_steps": 4, **train})
        report = outrange.run_study(study, out, overrides={"models.dropout": 0.1})
        return weights_of(out)[report.summary.groups[0].runs[0].run][0]

    return call


def test_the_cosine_is_that_of_torch_after_the_warmup():
    settings = TrainSettings.parse({"steps": 50, "warmup_steps": 10, "schedule": "cosine"})
    optimizer = torch.optim.SGD([torch.zeros(1)], settings.learning_rate)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)
    for step in range(10, 50):
        assert settings.rate_at(step) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
    assert settings.rate_at(4) == pytest.approx(settings.learning_rate / 2)


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.integers(0, 60),
    st.floats(0, 1),
    st.sampled_from(["linear", "cosine"]),
)
def test_a_longer_run_has_the_same_rates_before_the_decay(steps, more, warmup, share, schedule):
    values = {"warmup_steps": warmup, "decay_share": share, "schedule": schedule}
    short, long = (TrainSettings.parse({**values, "steps": n}) for n in (steps, steps + more))
    shared = range(short.steps_before_decay)
    assert [*map(short.rate_at, shared)] == [*map(long.rate_at, shared)]
    assert short.steps_before_decay <= long.steps_before_decay <= long.steps


@pytest.mark.parametrize(
    ("train", "start"),
    [
        ({}, 9),
        ({"decay_share": 0}, 12),
        ({"optimizer": "muon", "schedule": "cosine", "decay_share": 0.5}, 7),
    ],
)
def test_more_steps_go_on_and_equal_a_fresh_run(run, tmp_path, capsys, train, start):
    shorter = run(tmp_path / "out", 12, **train)
    longer = run(tmp_path / "out", 20, **train)
    assert f"resuming at step {start}\n" in capsys.readouterr().err
    assert shorter != longer == run(tmp_path / "fresh", 20, **train)
    assert run(tmp_path / "out", 12, **train) == shorter


@pytest.mark.parametrize("change", [{"steps": 8}, {"steps": 20, "learning_rate": 0.01}])
def test_a_run_that_would_differ_starts_anew(run, tmp_path, capsys, change):
    run(tmp_path, 12)
    run(tmp_path, **change)
    assert "resuming" not in capsys.readouterr().err
