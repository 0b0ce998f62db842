"""A user's subclass of `outrange.Mixer` is treated as a built-in one, and checked as a user's."""

import re
import sys
from types import ModuleType

import pytest
import torch
from safetensors.torch import load_file
from small_mixers import model_of

import outrange
from helpers import EXAMPLES, SMALL_TRANSFORMER, USER_CODE, small_study
from outrange import InputError

pytestmark = pytest.mark.usefixtures("no_figures")
MIXERS = USER_CODE.with_name("user_mixers.py")
MANUAL = (EXAMPLES.with_name("docs") / "how-to" / "own-model.md").read_text(encoding="utf-8")
(GATED,) = re.findall(r"^# gated.py\n.*?(?=^```)", MANUAL, re.MULTILINE | re.DOTALL)


def own(name):
    return f"{MIXERS}:{name}"


def study_of(*mixers, **options):
    models = [
        {"name": "transformer", **SMALL_TRANSFORMER, "label": f"m{n}", "mixer": mixer, **options}
        for n, mixer in enumerate(mixers)
    ]
    return small_study(models=models, eval={"examples": 8, "curve_points": 1})


def train(study, folder, workers=0):
    """Gives the groups of runs, and their weights."""
    report = outrange.run_study(study, folder, device="cpu", workers=workers, progress=False)
    groups = report.summary.groups
    runs = [folder / "runs" / group.runs[0].run for group in groups]
    return groups, [load_file(run / "weights.safetensors") for run in runs]


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("built_in", "copy", "options"),
    [
        ("sliding-window", "Window", {"mixer_options": {"window": 3}, "width": 64}),
        ("sliding-window", "Window", {"position": "t5", "dropout": 0.1}),
        ("gru", "Gru", {}),
    ],
)
def test_a_copy_of_a_built_in_mixer_trains_to_its_weights(built_in, copy, options, tmp_path):
    (ours, theirs), weights = train(study_of(built_in, own(copy), **options), tmp_path)
    # On some CPUs the built-in layer's products take a kernel of ours, which rounds otherwise.
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)
    assert ours.runs[0].run != theirs.runs[0].run
    assert ours.splits == theirs.splits
    assert ours.state_size == theirs.state_size > 0


def test_the_manuals_layer_trains_alike_from_a_file_and_from_a_notebook_in_a_worker(
    tmp_path, monkeypatch
):
    notebook, file = ModuleType("__main__"), tmp_path / "gated.py"
    file.write_text(GATED, encoding="utf-8")
    options = {"mixer_options": {"window": 8}}
    (group,), from_file = train(study_of(f"{file}:Gated", **options), tmp_path / "file")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(GATED, vars(notebook))
    _, from_notebook = train(study_of(notebook.Gated, **options), tmp_path / "notebook", workers=1)
    assert_same(from_file, from_notebook)

    (run,) = (tmp_path / "notebook" / "runs").iterdir()
    assert outrange.load(run, device="cpu").model.options.position == "rope"
    file.write_text(GATED.replace("sigmoid", "tanh"), encoding="utf-8")
    (edited,), _ = train(study_of(f"{file}:Gated", **options), tmp_path / "edited")
    assert edited.runs[0].run != group.runs[0].run


def test_its_auxiliary_loss_is_trained_on_whether_returned_or_kept(tmp_path):
    study = study_of(own("Scale"), own("ReturnsLoss"), own("KeepsLoss"))
    _, (without, returned, kept) = train(study, tmp_path)
    name = "blocks.0.mixer.linear.weight"
    torch.testing.assert_close(returned[name], kept[name])
    assert returned[name].norm() < 0.995 * without[name].norm()


def test_its_fragile_operations_stay_in_fp32():
    mixer = model_of(own("SumsChannels")).blocks[0].mixer
    context = outrange.Context(outrange.Layout.rectangle(1, 3))
    with torch.autocast("cpu", torch.bfloat16):
        assert mixer(torch.randn(3, 16), context).dtype == torch.float32


def test_an_argument_named_bias_is_its_own_unless_it_takes_positions():
    assert model_of(own("Scale")).blocks[0].mixer.linear.bias is not None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CrossesExamples", {}, "it mixes examples"),
        ("Forgets", {}, "cached decoding disagrees"),
        ("Detached", {}, "no gradient reaches its mixer's parameters"),
        ("Padded", {}, "same shape: tokens × width"),
        ("NeedsRank", {}, "needs the argument rank"),
        ("IgnoresBias", {"position": "alibi"}, "would ignore its bias"),
        ("IgnoresOptions", {"mixer_options": {"window": 2}}, "would ignore its options"),
        ("Window", {"mixer_options": {"widow": 2}}, "widow"),
        ("Gru", {"position": "rope"}, "acts inside attention"),
        ("make_gru", {}, "Name its class"),
    ],
)
def test_a_faulty_one_is_refused_before_training(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(study_of(own(name), **options), tmp_path)
    assert not list(tmp_path.glob("runs/*/weights*"))
