import json
from typing import Annotated

import pytest
import torch
from commands import cheapen, skip_page

import outrange
from helpers import USER_CODE, small_setup, small_study, weights_of
from outrange.core.options import AddedLater
from outrange.engine import loop as training_run
from outrange.models.transformer import Transformer


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    cheapen(monkeypatch)


def run(folder, study=None, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return outrange.run_study(study or small_study(), folder, overrides=overrides, progress=False)


def test_an_interrupted_run_ends_with_the_same_weights(tmp_path, capsys, monkeypatch):
    study, killed, save = small_study(), tmp_path / "killed", training_run.save_checkpoint
    skip_page(monkeypatch)
    settings = {"train.steps": 12, "models.dropout": 0.1}

    def save_and_stop(path, model, optimizer, history, changes):
        save(path, model, optimizer, history, changes)
        if history.step == 7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training_run, "save_checkpoint", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            outrange.run_study(study, killed, overrides={**settings, "train.checkpoint_seconds": 0})
    assert not weights_of(killed)
    assert outrange.build_report(killed).summary.groups[0].verdict == "unfinished"

    outrange.run_study(study, tmp_path / "calm", overrides=settings)
    torch.set_num_threads(2)  # the run keeps the one thread that it began with
    try:
        outrange.run_study(study, killed, overrides=settings)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert "resuming at step 7" in capsys.readouterr().err
    ((name, (weights, _)),) = weights_of(killed).items()
    assert weights == weights_of(tmp_path / "calm")[name][0]
    environment = json.loads((killed / "runs" / name / "environment.json").read_text())
    assert environment["code_path"]["threads"] == 1
    assert not [*killed.rglob("*.partial"), *killed.rglob("checkpoint.*")]


def test_only_what_is_new_is_done(tmp_path, monkeypatch):
    skip_page(monkeypatch)

    def tests():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/tests/*.json")}

    first, weights, tested = run(tmp_path), weights_of(tmp_path), tests()
    assert run(tmp_path).summary == first.summary
    assert (weights_of(tmp_path), tests()) == (weights, tested)

    wider = run(tmp_path, eval__splits=["hollow", "extrapolation", "far"])
    assert "far" in wider.summary.groups[0].splits
    assert len(tests().items() - tested.items()) == 1
    run(tmp_path, tasks__whole_range=[1, 7], eval__examples=9, verdict__fit=0.5)
    assert weights_of(tmp_path) == weights

    run(tmp_path)
    (folder,) = tmp_path.glob("runs/*")
    assert outrange.predict(folder, "1+1=").split is None  # back to the first whole_range

    run(tmp_path, seeds=[0, 1])
    assert len(weights_of(tmp_path)) == 2
    assert weights_of(tmp_path).items() > weights.items()


def test_what_names_a_run(monkeypatch):
    name = small_setup().run_name(0)
    same = [
        small_setup(options={"dropout": 0}, task={"modulus": 10}),
        small_setup(task={"far_range": [9, 9]}, train={"checkpoint_seconds": 1}),
    ]
    other = [
        small_setup(options={"dropout": 0.1}),
        small_setup(task={"hollow": [[2, 3]]}),
        small_setup(train={"steps": 7}),
    ]
    assert [setup.run_name(0) == name for setup in same + other] == [True] * 2 + [False] * 3
    assert small_setup().run_name(1) != name
    monkeypatch.setattr(Transformer, "revision", 99)
    assert small_setup().run_name(0) != name


def test_a_later_option_keeps_old_names_at_its_old_value():
    class Old(outrange.Options):
        width: int = 8

    class New(Old):
        gated: Annotated[bool, AddedLater(old_value=False)] = False

    assert New().values_in_run_name() == Old().values_in_run_name()
    assert New(gated=True).values_in_run_name() == {"width": 8, "gated": True}


def test_the_callers_random_state_is_left_alone(tmp_path):
    before = torch.get_rng_state()
    run(tmp_path, models__dropout=0.1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_failed_run_is_shown_and_tried_again(tmp_path):
    study = small_study()
    study["models"].insert(0, {"name": f"{USER_CODE}:FailsInTraining"})
    for _ in range(2):
        result = run(tmp_path, study)
        assert [group.verdict for group in result.summary.groups] == ["failed", "did-not-fit"]
        assert "user_code.py, line" in result.failures[0]
        assert "out of luck" in result.page.read_text()
        (failure,) = tmp_path.glob("runs/*/failure.json")
        failure.write_text(failure.read_text().replace("out of luck", "an old cause"))


def test_a_diverged_run_is_a_result(tmp_path, monkeypatch):
    skip_page(monkeypatch)
    result = run(tmp_path, train__learning_rate=1e30, train__steps=40, eval__curve_points=10)
    (group,) = result.summary.groups
    assert (group.verdict, group.splits, result.failures) == ("diverged", {}, [])
    assert group.examples_seen < 40 * 8
    with pytest.raises(outrange.InputError, match="diverged"):
        outrange.predict(tmp_path / "runs" / group.runs[0].run, "1+1=")


def test_tuning_picks_the_lowest_validation_loss_and_runs_it_on_all_seeds(tmp_path, monkeypatch):
    study = small_study(seeds=[0, 1], tune={"train": {"learning_rate": [1e30, 1e-7, 1e-2]}})
    result = run(tmp_path, study, train__steps=30, train__warmup_steps=1)
    (group,) = json.loads((tmp_path / "study.json").read_text())["groups"]
    assert [trial["chosen"] for trial in group["trials"]] == [False, False, True]
    assert group["train"]["learning_rate"] == 1e-2
    assert len(weights_of(tmp_path)) == 4  # the winning trial is seed 0
    tested = {path.parent.name for path in tmp_path.glob("runs/*/tests")}
    assert tested == {seed.run for seed in result.summary.groups[0].runs}
    assert "Tuning of transformer" in result.page.read_text()
    skip_page(monkeypatch)
    run(tmp_path, study, train__steps=30, train__warmup_steps=1, seeds=[2, 1, 0])
    assert len(weights_of(tmp_path)) == 5


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "study.json").write_text('{"format": 2}')
    with pytest.raises(outrange.InputError, match=r"newer format 2\. Upgrade"):
        run(tmp_path)
