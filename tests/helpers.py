"""Small tasks, models and studies that many tests share."""

import subprocess
import sys
from pathlib import Path

import torch

from outrange.engine import loop
from outrange.engine.objectives.base import make_objective
from outrange.engine.settings import TrainSettings
from outrange.runs.setups import Component, Setup
from outrange.runs.testing import TorchModelUnderTest
from outrange.store.records import CodePath
from outrange.verdicts.evidence.base import SplitTest

USER_CODE = Path(__file__).with_name("user_code.py")
EXAMPLES = Path(__file__).parents[1] / "examples"
CPU = CodePath(device="cpu", precision="fp32", threads=1)
SMALL_TASK = {
    "cycles": 1,
    "train_range": [2, 4],
    "whole_range": [2, 5],
    "far_range": [6, 7],
    "hollow": [[3, 3]],
    "train_examples": 256,
}
SMALL_TRANSFORMER = {"width": 16, "layers": 1, "heads": 2, "ffn_width": 16}
SMALL_ORBIT = {
    "width": 16,
    "heads": 2,
    "key_width": 4,
    "value_width": 8,
    "ffn_width": 32,
    "clocks": 4,
}
SMALL_MODELS = {
    **dict.fromkeys(["transformer", "fanformer", "tfkan"], SMALL_TRANSFORMER),
    **{name: {"width": 16, "layers": 1} for name in ("mamba", "rwkv", "lstm")},
    "orbit": SMALL_ORBIT,
}


def small_study(**changes):
    return {
        "name": "small",
        "seeds": [0],
        "tasks": [{"name": "coper", **SMALL_TASK}],
        "models": [{"name": "transformer", **SMALL_TRANSFORMER}],
        "train": {"steps": 6, "batch_size": 8},
        "eval": {"examples": 24, "curve_points": 2},
        **changes,
    }


SMALL_STUDY_TOML = """
name = "small"
seeds = [0]

[[tasks]]
name = "coper"
cycles = 1
train_range = [2, 4]
whole_range = [2, 5]
hollow = [[3, 3]]
train_examples = 256

[[models]]
name = "transformer"
width = 16
layers = 1
heads = 2
ffn_width = 16

[train]
steps = 6
batch_size = 8

[eval]
examples = 24
curve_points = 2
"""


def small_setup(model="transformer", options=None, task=None, train=None, task_name="coper"):
    task = {**(SMALL_TASK if task_name == "coper" else {}), **(task or {})}
    options = {**SMALL_MODELS.get(model, {}), **(options or {})}
    return Setup(
        Component.resolve("task", task_name, task, Path.cwd()),
        Component.resolve("model", model, options, Path.cwd()),
        TrainSettings.parse({"steps": 6, "batch_size": 8, **(train or {})}),
    )


def shaken(model):
    """Some layers start at zero, which would hide whatever goes through them."""
    noise = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.detach().add_(0.1 * torch.randn(parameter.shape, generator=noise))
    return model


def objective_of(setup, seed=0, path=CPU):
    return make_objective(setup.new_model(seed), setup.task, setup.train, path)


def train(objective, seed, checkpoint, watched, curve_points, on_step):
    run = loop.TrainingRun(objective, seed, checkpoint, watched, curve_points, on_step)
    return loop.train(run)


def collected(kind, setup, model, examples):
    """The record of one kind of evidence on these examples."""
    test = SplitTest(setup.task, "id", examples, seed=0)
    return kind.collect(TorchModelUnderTest(setup, model, CPU), test)


def command(*arguments):
    return [sys.executable, "-m", "outrange", *map(str, arguments)]


def run_command(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False)


def weights_of(folder):
    """Each run's weights file, with the time of writing: a retrained run would differ in it."""
    return {
        path.parent.name: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.glob("runs/*/weights.safetensors")
    }
