"""The files in examples/ run, and a user's faulty layer is refused with the reason."""

import shutil

import pytest

import outrange
from helpers import EXAMPLES, small_study, weights_of
from outrange import InputError
from outrange.usercode import load_reference

pytestmark = pytest.mark.usefixtures("no_figures")
FEW_STEPS = {"seeds": [0], "train.steps": 2, "train.batch_size": 4, "eval.examples": 4}
FEW_STEPS |= {"eval.curve_points": 1, "models.0.layers": 1, "tasks.train_examples": 64}
LAYER = """import itertools, torch

class Layer(torch.nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.calls = itertools.count()

    def forward(self, x):
        x = super().forward(x)
        return {}
"""


def run(study, out, overrides=FEW_STEPS):
    return outrange.run_study(study, out, overrides=overrides, progress=False)


def study_with_layer(folder, output):
    (folder / "mine.py").write_text(LAYER.format(output))
    study = small_study(tasks=[{"name": "periodic", "train_periods": [5]}])
    study["models"][0]["mixer"] = f"{folder}/mine.py:Layer"
    return study


@pytest.mark.parametrize("study", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_each_example_gets_verdicts(tmp_path, study):
    report = run(study, tmp_path)
    assert [group.verdict for group in report.summary.groups] == ["uninformative"] * 2


def test_the_example_task_counts_up():
    task = load_reference(f"{EXAMPLES}/count_up.py:CountUp")
    task = task(task.options_class())
    assert task.solve("7***=").target == "890"
    for split in "id", "extrapolation":
        for example in task.sample(split, 50, 0):
            start, marks = int(example.input[0]), example.input.count("*")
            assert example.target == ("0123456789" * 3)[start + 1 :][:marks]
            assert task.split_of(example) == split == ("id" if marks <= 10 else "extrapolation")


def test_editing_a_layer_trains_it_again_and_nothing_else(tmp_path):
    folder, out = shutil.copytree(EXAMPLES, tmp_path / "mine"), tmp_path / "out"
    shallow = FEW_STEPS | {"models.layers": 1, "tasks.train_periods": [5]}
    run(folder / "layer.toml", out, shallow)
    before, layer = weights_of(out), folder / "stick_breaking.py"
    layer.write_text(layer.read_text().replace("heads=4", "heads=2"))
    run(folder / "layer.toml", out, shallow)
    after = weights_of(out)
    assert (len(before), len(after)) == (2, 3)
    assert before.items() <= after.items()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("x + x.mean(1, keepdim=True)", "it sees the future: "),
        ("x.roll(-1, 1) if self.training else x", "it sees the future in training"),
        ("x[:, ((torch.arange(x.shape[1]) + 1) & ~1).clamp(max=x.shape[1] - 1)]", "the future"),
        ("x[:, (torch.arange(x.shape[1]) | 1).clamp(max=x.shape[1] - 1)]", "the future"),
        ("x.cumsum(0)", "it mixes examples: "),
        ("x - x.mean(0) if self.training else x", "it mixes examples in training"),
        ("x * next(self.calls)", "two outputs for one input"),
        ("x[:, -1]", r"returned \(\d+, 16\)\. Return one tensor of the same shape"),
        ("x.detach()", "no gradient reaches its mixer"),
        ("x @ torch.ones(3, 3)", r"mine\.py, line 10: RuntimeError"),
        ("x +", r"SyntaxError.*mine\.py, line 10"),
    ],
)
def test_a_faulty_layer_is_refused_before_training(tmp_path, output, message):
    with pytest.raises(InputError, match=message):
        run(study_with_layer(tmp_path, output), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_fault_in_training_has_its_line(tmp_path):
    study = study_with_layer(tmp_path, "1 / 0 if len(x) == 7 else x")
    overrides = FEW_STEPS | {"train.batch_size": 7, "train.tuned": False}
    (failure,) = run(study, tmp_path / "out", overrides).failures
    assert "mine.py, line 10: ZeroDivisionError" in failure


def test_a_model_that_returns_a_tuple_is_told_the_shape(tmp_path):
    source = (EXAMPLES / "gru.py").read_text().replace("self.head(states)", "self.head(states), _")
    (tmp_path / "gru.py").write_text(source)
    with pytest.raises(InputError, match=r"is a tuple\. Return one tensor of the shape \(2, "):
        run(small_study(models=[{"name": f"{tmp_path}/gru.py:Gru"}]), tmp_path / "out", {})


def test_a_fault_in_an_installed_module_has_its_line(tmp_path, monkeypatch):
    study = study_with_layer(tmp_path, "x @ torch.ones(3, 3)")
    (tmp_path / "mine.py").rename(tmp_path / "installed_layer.py")
    monkeypatch.syspath_prepend(tmp_path)
    study["models"][0]["mixer"] = "installed_layer:Layer"
    with pytest.raises(InputError, match=r"installed_layer\.py, line 10: RuntimeError"):
        run(study, tmp_path / "out")


def test_a_layer_is_told_how_it_is_built(tmp_path):
    study = study_with_layer(tmp_path, "x")
    study["models"][0]["mixer_options"] = {"heads": 2}
    with pytest.raises(InputError, match=r"built as Layer\(16, heads=…\).*'heads'"):
        run(study, tmp_path / "out")
