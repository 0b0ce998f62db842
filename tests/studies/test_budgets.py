"""With train.max_steps, a run doubles until it has learned its range, and tuning goes along."""

import json
import math
import random
import shlex
import signal
from functools import partial
from pathlib import Path

import pytest
from commands import cheapen, die_at, results_of, run_apart, skip_page, write_model, write_study

import outrange
from helpers import weights_of
from outrange.store.folders import StudyFolder
from outrange.store.records import Failure, FitRecord
from outrange.studies import costs
from outrange.studies.budgets import Course
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import load_study
from outrange.verdicts.summarizing import summarize

PARITY = {
    "tasks": [{"name": "parity-check", "train_lengths": [1, 4], "test_lengths": [[5, 6]]}],
    "models": [{"name": "lstm", "width": 16, "layers": 1}],
    "train": {"steps": 10, "batch_size": 16, "learning_rate": 0.05, "warmup_steps": 2},
    "eval": {"examples": 40, "curve_points": 2, "generate": False},
}


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    cheapen(monkeypatch)


def run(study, out, **overrides):
    overrides = {f"train.{key}": value for key, value in overrides.items()}
    return outrange.run_study(study, out, overrides=overrides, device="cpu", workers=0)


def followed(folder, result, rates=None, max_steps=800):
    """Give the course of a study whose runs end as `result(steps, rate)` says: loss and skill."""
    study = PARITY | {"train": {"steps": 100, "max_steps": max_steps}}
    study |= {"tune": {"train.learning_rate": rates}} if rates else {}
    (group,) = expand(load_study(study, "small", {}).study, Path.cwd())
    while True:
        course = Course(group, StudyFolder(folder))
        runs = [*course.trial_runs(), *(course.doublings(0) if course.is_tuned else [])]
        if not (left := [one for one in runs if not (one.folder.fit() or one.folder.failure())]):
            return course
        for one in left:
            steps = one.setup.train.steps
            if (ending := result(steps, one.setup.train.learning_rate)) is None:
                one.folder.save(Failure(cause="", traceback=""))
                continue
            values = {"val_loss": ending[0], "val_skill": ending[1], "steps": steps}
            one.folder.save(FitRecord(parameters=1, diverged=math.isnan(ending[0]), **values))


def steps_by_rate(course):
    return {
        one.trial.values["train.learning_rate"]: [run.setup.train.steps for run in one.runs]
        for one in course.tried
    }


@pytest.mark.parametrize(
    ("endings", "last"),
    [
        ([(0.01, 0.995), (0.001, 0.99)], 200),
        ([(0.01, 1.0), (0.1, 0.7), (0.01, 1.0), (0.001, 1.0)], 700),
        ([(0.7, 0.0), (0.01, 1.0), (0.001, 1.0)], 400),
        ([(0.7, 0.0)] * 4, 700),  # a flat loss before it fits is no end
        ([(0.3, 0.8), (0.29, 0.805)], 200),
        ([(0.3, 0.8), (0.29, 0.85), (0.2, 0.85), (0.2, 0.85)], 700),
        ([(0.3, 0.74), (0.3, 0.745), (0.3, 0.75), (0.3, 0.75)], 700),
        ([(0.3, 0.8), (0.6, 0.3), (0.3, 0.8), (0.3, 0.8)], 700),
        ([(0.7, 0.0), (math.nan, None)], 200),
        ([(0.7, 0.0), None], 200),
    ],
)
def test_the_rule_for_stopping(tmp_path, endings, last):
    by_steps = dict(zip([100, 200, 400, 700], endings, strict=False))
    course = followed(tmp_path, lambda steps, rate: by_steps[steps], max_steps=700)
    assert course.seed_run(0).setup.train.steps == last


def test_the_grid_grows_toward_the_best_rate_and_losers_stop(tmp_path):
    def result(steps, rate):
        distance = abs(math.log(rate / 0.00025, 2))
        return (1 + distance) * 100 / steps, max(0, min(steps / 400, 1) - distance / 8)

    course = followed(tmp_path, result, [0.001, 0.002])
    assert course.winner.values == {"train.learning_rate": 0.00025}
    assert steps_by_rate(course) == {
        **{rate: [100] for rate in (0.001, 0.002, 0.0005, 0.00013)},
        0.00025: [100, 200, 400],
    }


def test_rates_that_tie_all_go_on_and_a_late_winner_grows_the_grid(tmp_path):
    def result(steps, rate):
        return (0.01, 1.0) if steps >= 400 and rate == 0.009 else (0.7 + rate, 0.0)

    course = followed(tmp_path, result, [0.001, 0.003, 0.009])
    assert steps_by_rate(course) == {
        **{rate: [100, 200, 400] for rate in (0.001, 0.003, 0.009)},
        0.027: [400],
    }
    assert course.seed_run(0).setup.train.learning_rate == 0.009


def test_a_grid_grows_only_so_far_and_past_a_failed_trial(tmp_path):
    def result(steps, rate):
        return None if rate == 0.001 else (1 / rate, 1.0)

    rates = steps_by_rate(followed(tmp_path, result, [0.001, 0.002]))
    assert list(rates) == [0.001, 0.002, 0.004, 0.008, 0.016]


def test_it_trains_until_it_fits_and_goes_on_when_the_ceiling_is_raised(tmp_path, capsys):
    (short,) = run(PARITY, out := tmp_path / "out").summary.groups
    assert (short.verdict, short.examples_needed, short.more_steps) == ("did-not-fit", None, 40)
    assert "did not fit in 160 examples, and the validation loss was" in short.notes[0]
    assert short.notes[0].endswith("--set train.max_steps=40.")
    run(PARITY, out, max_steps=20)
    before = weights_of(out)
    capsys.readouterr()

    report = run(PARITY, out, max_steps=640)
    (group,) = report.summary.groups
    steps = group.examples_seen // 16
    assert 20 < steps < 640
    assert group.splits["id"]["exact_match"] > 0.9
    assert before.items() < weights_of(out).items()
    assert "40 steps: resuming at step 14" in capsys.readouterr().err

    # Fresh runs of each length, judged on their tests, tell where it first fit.
    fresh = {n: run(PARITY, tmp_path / "fresh" / str(n), steps=n) for n in (20, 40, steps)}
    name = group.runs[0].run
    assert weights_of(out)[name][0] == weights_of(fresh[steps].folder)[name][0]
    fitting = [n for n, it in fresh.items() if it.summary.groups[0].verdict != "did-not-fit"]
    assert group.examples_needed == 16 * min(fitting)
    assert set(outrange.results_frame(out).examples_needed) == {group.examples_needed}
    assert f"fit in {group.examples_needed:,}" in report.page.read_text()


def test_only_budgets_under_unlike_ceilings_are_warned_of(tmp_path, monkeypatch):
    skip_page(monkeypatch)

    def summary(ceiling):
        slow = PARITY["models"][0] | {"train": {"learning_rate": 1e-5, "max_steps": ceiling}}
        train = PARITY["train"] | {"steps": 40, "max_steps": 160}
        return run(PARITY | {"models": [*PARITY["models"], slow], "train": train}, tmp_path).summary

    alike = summary(160)
    assert [group.examples_seen for group in alike.groups] == [1280, 2560]
    assert "was not falling" in alike.groups[1].notes[0]
    assert "budgets differ" not in " ".join(alike.warnings)
    assert "budgets differ" in " ".join(summary(161).warnings)


def test_the_offered_ceiling_cuts_no_other_model_short(tmp_path, monkeypatch):
    skip_page(monkeypatch)
    models = [PARITY["models"][0] | {"train": {"steps": steps}} for steps in (1, 9)]
    assert run(PARITY | {"models": models}, tmp_path).summary.groups[0].more_steps == 9


@pytest.mark.parametrize(
    ("val", "train", "words", "more_steps"),
    [(0.9, 0.9, "still falling", 8), (1.2, 1.0, "not falling", 8), (1.2, 0.1, "rising", None)],
)
def test_did_not_fit_says_what_the_loss_did(tmp_path, monkeypatch, val, train, words, more_steps):
    skip_page(monkeypatch)
    run(PARITY, tmp_path, steps=2)
    (folder,) = StudyFolder(tmp_path).runs()
    folder.save_curves([(1, "val", 1.0, 0), (2, "val", val, 0), (2, "train", train, None)])
    (group,) = summarize([tmp_path]).groups
    assert (words in group.notes[0], group.more_steps) == (True, more_steps)


def test_number_sequences_double_too(tmp_path, monkeypatch):
    skip_page(monkeypatch)
    task = {"name": "numeric", "families": ["linear", "fibonacci"], "train_examples": 64}
    model = {"name": "hybrid", "width": 8, "layers": 1, "heads": 1, "ffn_width": 8}
    study = {"tasks": [task], "models": [model], "eval": {"examples": 20}}
    report = run(study, tmp_path, steps=2, max_steps=4, batch_size=4)
    assert (report.failures, report.summary.groups[0].examples_seen) == ([], 16)


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    skip_page(monkeypatch)
    study = write_study(tmp_path)
    text = study.read_text().replace("steps = 4,", "steps = 3, max_steps = 12, warmup_steps = 1,")
    text = text.replace("seeds = [0]", "seeds = [0, 1]")
    study.write_text(text + "tune.train.learning_rate = [0.001, 0.01]")
    run(study, tmp_path / "calm")
    return study, results_of(tmp_path / "calm")


def test_kills_change_nothing_and_the_weights_are_those_of_a_fresh_run(tuned, tmp_path):
    (study, expected), out, rng = tuned, tmp_path / "out", random.Random(0)
    for _ in range(5):
        code, log = run_apart(study, out, before=partial(die_at, rng.randint(25, 60)))
        assert code == -signal.SIGKILL, log
    run(study, out)
    assert results_of(out) == expected
    (entry,) = json.loads((out / "study.json").read_text())["groups"]
    assert [budget["steps"] for budget in entry["runs"][1]["budgets"]] == [3, 6, 12]
    rate = entry["train"]["learning_rate"]
    run(study, tmp_path / "fresh", steps=12, max_steps=0, learning_rate=rate)
    fresh = weights_of(tmp_path / "fresh")
    assert {run["run"] for run in entry["runs"]} == fresh.keys()
    assert all(weights_of(out)[name][0] == weights for name, (weights, _) in fresh.items())


def test_shards_and_workers_come_to_the_same_runs(tuned, tmp_path):
    (study, expected), out = tuned, tmp_path / "out"
    assert run_apart(study, out, "--shard=2/2", "--workers=2")[0] == 0
    (group,) = summarize([out]).groups
    assert group.notes[0].endswith("2 seeds: unfinished in 1 and uninformative in 1.")
    outrange.run_study(study, out, shard="1/2", device="cpu", workers=0)
    assert results_of(out) == expected


def test_a_budget_that_fails_is_reported_and_tried_again_later(tmp_path, monkeypatch):
    skip_page(monkeypatch)
    (switch := tmp_path / "switch").touch()
    line = f"assert step != 5 or not os.path.exists('{switch}')"
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", line))
    (failure,) = run(study, tmp_path / "out", max_steps=16).failures
    assert "seed 0: mine.py, line 12: AssertionError" in failure
    switch.unlink()
    report = run(study, tmp_path / "out", max_steps=16)
    assert (report.failures, report.summary.groups[0].examples_seen) == ([], 64)


def test_the_printed_command_goes_on(tmp_path, monkeypatch, cli):
    skip_page(monkeypatch)
    study, out = write_study(tmp_path), tmp_path / "my folder"
    words = ["run", str(study), "--out", str(out), "--set=eval.examples=20", "--workers=0"]
    for steps in 4, 16:
        code, printed, _ = cli(*words)
        assert code == 0
        assert summarize([out]).groups[0].examples_seen == 4 * steps
        words = shlex.split(printed.splitlines()[-1].partition("outrange ")[2])


def test_a_dry_run_gives_the_least_and_the_most_time(tmp_path, monkeypatch):
    monkeypatch.setattr(costs.Costs, "training_seconds", lambda self, setup: setup.train.steps)

    def plan(**train):
        overrides = {f"train.{key}": value for key, value in train.items()}
        (group,) = outrange.plan_study(PARITY, tmp_path, overrides=overrides, device="cpu").groups
        return group.seconds, group.most_seconds, group.most_examples

    assert plan() == (10, 10, 160)
    # Runs of 10 and 20 steps start to decay after 7 and 14, and a cosine does so at once.
    assert plan(max_steps=40) == (10, 10 + 13 + 26, 640)
    assert plan(max_steps=40, schedule="cosine")[1] == 10 - 3 + 20 + 40
    skip_page(monkeypatch)
    run(PARITY, tmp_path, max_steps=10)
    assert plan(max_steps=40) == (13, 13 + 26, 640)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"train": {"steps": 10, "max_steps": 5}}, "max_steps = 5 is below steps = 10"),
        ({"train": {"max_steps": 80}, "tune": {"train.steps": [10, 20]}}, "varies the steps"),
    ],
)
def test_budgets_that_contradict_each_other_are_refused(changes, words):
    with pytest.raises(outrange.InputError, match=words):
        outrange.plan_study(PARITY | changes)
