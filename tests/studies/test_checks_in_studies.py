"""The model checks as a study meets them, on the mistakes in tests/cases."""

import pytest

import outrange
from helpers import small_study
from outrange import InputError
from outrange.studies.plan import check_study

pytestmark = pytest.mark.usefixtures("no_figures")
BRIEF = {"train.steps": 2, "train.batch_size": 4, "eval.examples": 8, "eval.curve_points": 1}
BRIEF |= {"tasks.train_examples": 64}


@pytest.mark.parametrize(
    ("number", "arguments", "cause"),
    [
        (5, ["study.toml"], "it sees the future"),
        (5, ["study.toml", "--set", 'tasks=[{name="coper"}]'], "it sees the future"),
        (5, ["fft.toml", "--dry-run"], "it sees the future"),
        (6, ["study.toml"], "its output depends on the answer's length"),
        (8, ["study.toml"], "it is random in testing mode"),
        (9, ["study.toml", "--dry-run"], "cannot run at 201 tokens, which the split 91-100 needs"),
        (31, ["study.toml"], "parameters that are not registered"),
    ],
)
def test_a_mistake_is_refused_before_training(case, cli, number, arguments, cause):
    folder = case(number)
    code, _, errors = cli("run", *arguments, "--out", "out")
    assert code == 2
    assert cause in errors
    assert not (folder / "out").exists()


@pytest.mark.parametrize("number", [7, 10, 30, 32])
def test_a_sound_model_is_not_refused(case, number):
    assert check_study(case(number) / "study.toml", "small", {}, "cpu", None, False).groups


def test_a_longer_task_is_checked_though_its_network_has_passed(case):
    short = {"name": "copy", "label": "short", "train_lengths": [2, 4], "test_lengths": [[5, 9]]}
    tasks = [short, {**short, "label": "long", "test_lengths": [[40, 50]]}]
    with pytest.raises(InputError, match=r"long.*it sees the future"):
        check_study(case(5) / "study.toml", "small", {"tasks": tasks}, "cpu", None, False)


def test_a_new_split_is_checked_though_the_run_is_trained(case):
    study = case(9) / "study.toml"
    short = {**BRIEF, "tasks.train_lengths": [2, 4], "tasks.test_lengths": [[5, 9]]}
    assert not outrange.run_study(study, "out", overrides=short, progress=False).failures
    longer = {**short, "tasks.test_lengths": [[5, 9], [70, 80]]}
    with pytest.raises(InputError, match="which the split 70-80 needs"):
        outrange.run_study(study, "out", overrides=longer, progress=False)


def test_a_lazy_layer_is_counted_trained_and_read_again(tmp_path):
    layer = "import torch\n\nclass Layer(torch.nn.{}):\n    def __init__(self, width):\n"
    layer += "        super().__init__({})\n"
    (tmp_path / "lazy.py").write_text(layer.format("LazyLinear", "width"))
    (tmp_path / "plain.py").write_text(layer.format("Linear", "width, width"))
    (model,) = small_study()["models"]
    models = [{**model, "mixer": f"{tmp_path}/{name}.py:Layer"} for name in ("lazy", "plain")]
    report = outrange.run_study(small_study(models=models), tmp_path / "out", progress=False)
    lazy, plain = report.summary.groups
    assert not report.failures
    assert lazy.parameters == plain.parameters
    assert outrange.predict(tmp_path / "out/runs" / lazy.runs[0].run, "01+11=").answer
