"""An optimizer that a user names, and rates and decay by the name of a parameter."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from shortcuts import cheapen

import outrange
from helpers import small_study, weights_of

OPTIMIZERS = '''
import torch


class Odd(torch.optim.Optimizer):
    """It keeps state in each place that optimizers in use do, and takes no groups."""

    def __init__(self, params, lr, scale=1.0):
        super().__init__([p for p in params if p.ndim], {"lr": lr, "calls": 0})
        self.scale, self.count = scale, 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        for group in self.param_groups:
            group["calls"] += 1
            for p in group["params"]:
                if p not in self.state:
                    self.state[p] = {"age": 0, "past": [], "sum": torch.zeros_like(p).double()}
                state = self.state[p]
                state["age"] += 1
                state["past"] = [*state["past"][-1:], p.grad.clone()]
                state["sum"] += sum(state["past"]) + 0.01 * torch.randn_like(p)
                size = self.scale / (self.count + state["age"] + group["calls"])
                p.sub_(state["sum"].float(), alpha=group["lr"] * size)


class Wrapping(torch.optim.Optimizer):
    def __init__(self, params, lr):
        self.inner = torch.optim.Adam(params, lr)
        super().__init__(self.inner.param_groups, {})

    def step(self):
        self.inner.step()


class KeepsItsRate(Wrapping):
    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.param_groups = [dict(group) for group in self.param_groups]


def matrices_only(params, lr):
    return torch.optim.SGD([p for p in params if p.ndim > 1], lr)


class SlowWeights(torch.optim.SGD):
    def step(self):
        self.slow = {p: p.detach().clone() for p in self.param_groups[0]["params"]}
        super().step()


class TwoModes(torch.optim.SGD):
    def eval(self):
        pass
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trains a small model with these keys of [train], and gives the folder of its new run."""
    cheapen(monkeypatch)
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(OPTIMIZERS)

    def run(out="out", steps=6, progress=False, **train):
        study = small_study(train={"steps": steps, "batch_size": 8, "warmup_steps": 2, **train})
        report = outrange.run_study(study, out, workers=0, progress=progress)
        assert not report.failures
        return Path(out, "runs", report.summary.groups[0].runs[0].run)

    return run


def weights(folder):
    return load_file(folder / "weights.safetensors")


def test_torchs_adamw_by_its_class_trains_as_the_built_in_one_does(run):
    shared = {"weight_decay": 0.5, "betas": [0.5, 0.6], "weight_decay_on": "matrices"}
    shared["parameter_groups"] = [{"names": "*norm*", "learning_rate": 0.05}]
    built_in, own = run(**shared), run(optimizer=torch.optim.AdamW, **shared)
    assert own != built_in
    torch.testing.assert_close(weights(own), weights(built_in), atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["mine.py:Odd", "mine.py:Wrapping", "torch.optim:NAdam"])
def test_it_goes_on_from_a_checkpoint_to_the_very_same_weights(run, name, capsys):
    run(optimizer=name)
    longer = run(steps=9, optimizer=name, progress=True)
    assert "resuming at step 5" in capsys.readouterr().err
    fresh = run("fresh", steps=9, optimizer=name)
    torch.testing.assert_close(weights(longer), weights(fresh), atol=0, rtol=0)


def test_state_that_cannot_be_stored_leaves_no_checkpoint(run, capsys):
    folder = run(optimizer="mine.py:SlowWeights", progress=True)
    assert "SlowWeights.slow cannot be stored" in capsys.readouterr().err
    assert not (folder / "before-decay.safetensors").exists()


@pytest.mark.parametrize(
    ("name", "decay", "said"),
    [
        ("mine.py:KeepsItsRate", 0, "may not follow the schedule"),
        ("mine.py:matrices_only", 0, "out of its param_groups"),
        ("mine.py:Wrapping", 0.1, "train.weight_decay does nothing"),
        ("torch.optim:AdamW", 0.1, None),
    ],
)
def test_what_it_ignores_is_said_before_training(run, capsys, name, decay, said):
    run(steps=2, optimizer=name, weight_decay=decay, progress=True)
    errors = " ".join(capsys.readouterr().err.split())
    assert errors.count("the optimizer ") == bool(said)
    assert not said or said in errors


def test_its_code_and_options_name_the_run_and_loading_needs_neither(run, tmp_path, monkeypatch):
    first = run(optimizer="mine.py:Odd")
    scaled = run(optimizer="mine.py:Odd", optimizer_options={"scale": 3.0})
    assert not torch.equal(weights(first)["norm.weight"], weights(scaled)["norm.weight"])
    assert str(tmp_path) not in (first / "config.json").read_text()
    Path("mine.py").write_text(OPTIMIZERS.replace("0.01", "0.02"))
    assert run(optimizer="mine.py:Odd") not in (first, scaled)
    assert len(weights_of(Path("out"))) == 3
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a stranger"))
    outrange.load(first)


def test_parameters_get_the_rate_and_decay_of_the_last_entry_that_names_them(run):
    groups = [
        {"names": "*", "learning_rate": 0},
        {"names": "norm.weight", "learning_rate": 0.1, "weight_decay": 2.0},
    ]
    # The gradient is clipped to nothing, so that plain SGD only decays.
    still = {"optimizer": "torch.optim:SGD", "clip_norm": 1e-12, "keep_every": 6}
    folder = run(parameter_groups=groups, **still)
    expected = outrange.load(folder, step=0).model.state_dict()
    for share in 0.5, 1, 1, 1, 1, 0.5:  # of the peak rate, in the warmup and the decay
        expected["norm.weight"] *= 1 - 0.1 * share * 2.0
    torch.testing.assert_close(outrange.load(folder).model.state_dict(), expected)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"optimizer": "sgd"}, "torch.optim:SGD"),
        ({"optimizer": "torch.optim:LBFGS"}, "stepped with no closure"),
        ({"optimizer": "mine.py:TwoModes"}, "other weights for testing"),
        ({"optimizer": "mine.py:Odd", "optimizer_options": {"scael": 2}}, "scael"),
        ({"optimizer": "mine.py:Odd", "optimizer_options": {"lr": 2}}, "train.learning_rate"),
        ({"optimizer_options": {"eps": 1e-6}}, "adamw takes no optimizer_options"),
        ({"parameter_groups": [{"names": "heed.*", "weight_decay": 0}]}, r"blocks\.\*\."),
        ({"parameter_groups": [{"names": "*", "lr": 0}]}, "unknown key 'lr'"),
        ({"parameter_groups": [{"names": "*"}]}, "a learning_rate or weight_decay"),
    ],
)
def test_what_cannot_work_is_refused_before_training(run, train, message):
    with pytest.raises(outrange.InputError, match=message):
        run(**train)
    assert not list(Path().glob("out/runs/*"))
