"""`numeric` and `hybrid` through a whole study: runs, the report, and a user's run."""

import csv
import re
import shutil

import numpy as np
import pytest
from shortcuts import cheapen, skip_page, unrendered

import outrange
from outrange.cli.terminal import print_report
from outrange.forecast.hybrid import load_hybrid

SMALL = {"name": "hybrid", "width": 8, "layers": 1, "heads": 1, "ffn_width": 8, "dropout": 0.0}
STUDY = {
    "name": "numbers",
    "seeds": [0],
    "tasks": [{"name": "numeric", "families": ["linear", "fibonacci"], "train_examples": 64}],
    "models": [
        SMALL,
        SMALL | {"label": "hidden", "hide_family": True},
        SMALL | {"label": "leak", "normalize_by": "sequence", "train": {"steps": 1}},
    ],
    "train": {"steps": 60, "batch_size": 8, "learning_rate": 0.02, "warmup_steps": 0},
    "eval": {"examples": 20, "curve_points": 2, "splits": ["hollow"]},
}
KNOWS_SINUSOIDS = """
import outrange

class Partly(outrange.Predictor):
    def predict(self, examples):
        return [outrange.Prediction(e.target if "sinusoid" in e.input else "") for e in examples]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with unrendered():
        return outrange.run_study(STUDY, tmp_path_factory.mktemp("numbers"), progress=False)


def run_of(report, number):
    return report.page.parent / "runs" / report.summary.groups[number].runs[0].run


def test_a_family_has_no_verdict_if_a_baseline_is_exact_or_its_windows_were_trained_on(report):
    group = report.summary.groups[0]
    line, fibonacci = group.families["linear"], group.families["fibonacci"]
    assert (line.verdict, line.splits["id"].skill) == (None, None)
    assert (fibonacci.verdict, group.verdict) == (None, "uninformative")
    assert "leaves out hollow: 100.0% of the inputs were trained on" in " ".join(group.notes)
    cell = fibonacci.splits["hollow"]
    errors = cell.metrics["squared_error"], cell.baselines["straight line"]["squared_error"]
    assert group.splits["hollow"]["mean_skill"] == pytest.approx(1 - errors[0] / errors[1])
    assert line.splits["id"].overlaps == {"overlap": 0, "normalized_overlap": 1}
    assert sum(cell.gate.values()) == pytest.approx(1)


@pytest.mark.usefixtures("no_figures")
def test_each_family_has_its_own_verdict(tmp_path):
    (tmp_path / "model.py").write_text(KNOWS_SINUSOIDS)
    study = STUDY | {
        "models": [{"name": f"{tmp_path / 'model.py'}:Partly"}],
        "eval": {"examples": 20},
    }
    study["tasks"] = [{"name": "numeric", "families": ["sinusoid", "collatz"]}]
    (group,) = outrange.run_study(study, tmp_path / "out", progress=False).summary.groups
    verdicts = {name: family.verdict for name, family in group.families.items()}
    assert verdicts == {"sinusoid": "generalizes", "collatz": "did-not-fit"}
    low, high = group.intervals["id"]["mean_skill"]
    assert 0 < low < group.splits["id"]["mean_skill"] == 0.5 < high < 1


def test_the_report_has_the_figures_and_rows_by_family(report):
    kinds = ("families", "horizon", "epochs", "forecasts", "gate")
    assert report.summary.figures == [f"1-numeric-{kind}" for kind in kinds]
    assert "no verdict" in report.page.read_text()
    assert any("after normalizing" in warning for warning in report.summary.warnings)
    rows = csv.DictReader((report.page.parent / "results.csv").read_text().splitlines())
    assert {"mean_skill", "skill:fibonacci", "step_5_error"} <= {row["metric"] for row in rows}


def test_hiding_the_family_trains_nothing(report):
    assert run_of(report, 0) == run_of(report, 1)
    assert report.summary.groups[0].splits != report.summary.groups[1].splits


def test_predict_and_forecast_agree_on_a_users_run(report):
    squares = np.arange(35.0) ** 2
    answer = outrange.predict(run_of(report, 0), ",".join(map(str, squares)))
    assert answer.target == "900,961,1024,1089,1156"
    (forecast,) = load_hybrid(run_of(report, 0)).forecast(squares[None, :30], 5)
    assert list(map(float, answer.answer.split(","))) == pytest.approx(forecast)


def test_a_wrong_run_is_refused_with_its_cause(report, tmp_path):
    def edited(name, old, new):
        copy = shutil.copytree(run_of(report, 0), tmp_path / str(len(list(tmp_path.iterdir()))))
        (copy / name).write_bytes((copy / name).read_bytes().replace(old, new))
        return copy

    cases = {
        "is not a run": tmp_path / "nothing",
        "is a whole study": report.page.parent,
        "needs the future": run_of(report, 2),
        "is a run of lstm": edited("config.json", b'"hybrid"', b'"lstm"'),
        "must be told": edited("config.json", b'"unknown_share": 0.25', b'"unknown_share": 0.0'),
        "diverged": edited("fit.json", b'"diverged": false', b'"diverged": true'),
        "weights of another model|damaged": edited("weights.safetensors", b"lift", b"lost"),
    }
    for message, path in cases.items():
        with pytest.raises(outrange.InputError, match=message):
            load_hybrid(path)


def test_the_terminal_shows_errors_rather_than_wrong_digits(report, cli, capsys):
    print_report(report, as_json=False)
    assert re.search(r"fibonacci +none +[\d.e-]+", capsys.readouterr().out)
    code, text, _ = cli("predict", run_of(report, 0), ",".join(map(str, range(35))))
    assert (code, "error " in text, "^" in text) == (0, True, False)


def test_it_can_be_tuned_though_a_trial_has_no_tests(tmp_path, monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    tuned = {"models": [SMALL], "train": {"steps": 1}, "tune": {"train.clip_norm": [1.0, 2.0]}}
    report = outrange.run_study(STUDY | tuned, tmp_path, progress=False)
    assert not report.failures
    assert len(list(tmp_path.glob("runs/*/fit.json"))) == 2
