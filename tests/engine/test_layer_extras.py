"""Training follows a user's layer: its auxiliary loss, its marks, and the state that it keeps."""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from shortcuts import cheapen, few_examples, skip_page
from torch import nn

import outrange
from helpers import objective_of, small_setup, train, weights_of
from outrange.engine.optimizers import new_optimizer, set_rate
from outrange.engine.settings import TrainSettings
from outrange.engine.steps import accumulate_gradients

LAYERS = Path(__file__).with_name("layers_with_extras.py")
TASK = {"train_lengths": [1, 8], "test_lengths": [[9, 12]]}


@pytest.fixture
def cheap(monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)


def mixer(name, **options):
    return {"mixer": f"{LAYERS}:{name}", "mixer_options": options}


def setup_of(options, model="transformer", **train):
    sizes = {} if ":" in model else {"width": 16, "layers": 1, "ffn_width": 16}
    return small_setup(model, sizes | options, TASK, train, "parity-check")


def run(out, *models, steps=6, seed=0, **train):
    sizes = {"name": "transformer", "width": 16, "layers": 1, "ffn_width": 16}
    study = {
        "seeds": [seed],
        "tasks": [{"name": "parity-check", **TASK}],
        "models": [model if "name" in model else sizes | model for model in models],
        "train": {"steps": steps, "batch_size": 8, "warmup_steps": 1, **train},
        "eval": {"examples": 10, "curve_points": 2},
    }
    report = outrange.run_study(study, out, workers=0)
    assert not report.failures
    return report


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


def test_a_returned_loss_is_added_and_the_terminal_says_so_once(cheap, tmp_path, cli):
    report = run(tmp_path, *(mixer("Routed", balance=balance) for balance in (0.0, 50.0)))
    none, strong = (load_file(folder / "weights.safetensors") for folder in report.runs)
    assert not any(torch.equal(none[name], strong[name]) for name in none if "router" in name)
    # That loss is at least 50 / 3, and the task's starts near log 2.
    assert all(json.loads((run / "fit.json").read_text())["val_loss"] < 3 for run in report.runs)
    assert cli("report", tmp_path)[1].count("auxiliary loss") == 1


def mean_squares(objective, examples):
    """By mixer, the sum over its uses of the mean x² on a step's tokens, one example at a time."""
    sums, seen = {}, []
    mixers = [part.layer for part in objective.model.modules() if hasattr(part, "chunk")]
    hooks = [m.register_forward_pre_hook(lambda m, given: seen.append((m, *given))) for m in mixers]
    with torch.no_grad():
        for example in examples:
            objective.loss_sum(objective.collate([example]))
    for layer, x in seen:
        sums[layer] = sums.get(layer, 0) + x.square().mean(-1).sum()
    for hook in hooks:
        hook.remove()
    return {layer: total / sum(e.size for e in examples) for layer, total in sums.items()}


@pytest.mark.parametrize(
    ("model", "options", "factor"),
    [
        ("transformer", {"layers": 2, **mixer("Penalized")}, 1),
        ("transformer", mixer("Penalized", way="both"), 1),
        ("transformer", mixer("Penalized", way="halved"), 0.5),
        ("transformer", mixer("Penalized", way="with its parts"), 0.5),
        ("transformer", mixer("Plain", loss=True), 1),
        ("looped", {"loops": 3, **mixer("Penalized")}, 1),
        ("looped", {"loops": "prompt", **mixer("Penalized")}, 1),
    ],
)
def test_each_loss_counts_once_however_the_step_is_cut(model, options, factor):
    objective = objective_of(setup_of(options, model))
    for norm in (part for part in objective.model.modules() if isinstance(part, nn.LayerNorm)):
        nn.init.normal_(norm.weight)  # or x² would have the same mean on every token
    examples = objective.task.sample("train", 12, 0)
    expected = mean_squares(objective, examples)
    with torch.no_grad():
        (whole,) = objective.passes(examples)
        tasks_own = objective.loss_sum(whole) / whole.weights.sum()
    for objective.token_limit in 1000, 20, 1:
        objective.model.zero_grad()
        torch.testing.assert_close(accumulate_gradients(objective, examples), tasks_own)
        for layer, mean in expected.items():
            weight = layer.keeper.weight if hasattr(layer, "keeper") else layer.extra
            torch.testing.assert_close(weight.grad.sum(), factor * mean)
    copy.deepcopy(objective.model)  # which a kept loss with a graph would prevent


def test_a_state_with_one_number_for_each_example_is_no_loss():
    objective = objective_of(setup_of(mixer("Plain")))
    objective.token_limit = 1
    accumulate_gradients(objective, objective.task.sample("train", 3, 0))
    assert objective.model.blocks[0].mixer.layer.extra.grad is None


def test_a_whole_model_returns_and_keeps_losses(tmp_path, no_figures):
    objective = objective_of(setup_of({}, f"{LAYERS}:Whole"))
    examples = objective.task.sample("train", 12, 0)
    assert len(objective.passes(examples)) > 1
    accumulate_gradients(objective, examples)
    gradients = objective.model.own.grad.item(), objective.model.keeper.weight.grad.item()
    assert gradients == pytest.approx((3, 1 + 4))
    with few_examples(16):
        (folder,) = run(tmp_path, {"name": f"{LAYERS}:Whole"}).runs
    assert outrange.load(folder).logits("10").shape[0] == 2


def test_a_marked_parameter_is_not_decayed(cheap, tmp_path):
    models = [mixer("Fading", spare=spare) for spare in (False, True)]
    frozen = mixer("Fading", spare=False, optim={"lr": 0.0})
    runs = run(tmp_path, *models, frozen, weight_decay=50.0).runs
    name, start = "blocks.0.mixer.layer.rates", torch.linspace(-2.0, 4.0, 16)
    moved = [(load_file(r / "weights.safetensors")[name] - start).abs().max() for r in runs]
    assert moved[0] > 0.5 > 0.05 > moved[1] > moved[2] == 0


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize(
    ("marks", "same_as"),
    [
        ({"_no_weight_decay": True}, {"weight_decay": 0.0}),
        ({"_optim": {"lr": 0.1, "weight_decay": 0.2}}, {"learning_rate": 0.1, "weight_decay": 0.2}),
        (
            {"_optim": {"lr": None, "betas": (0.5, 0.6)}},
            {"betas": (0.5, 0.6), "optimizer": "adamw"},
        ),
    ],
)
def test_marks_act_as_those_settings_would_on_that_parameter_alone(optimizer, marks, same_as):
    start = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))

    def trained(changes, marks):
        model, noise = copy.deepcopy(start), torch.Generator().manual_seed(0)
        for parameter in model[0].parameters():
            vars(parameter).update(marks)
        values = {"optimizer": optimizer, "weight_decay": 0.5, "steps": 3, "warmup_steps": 2}
        settings = TrainSettings.parse(values | {"learning_rate": 0.01} | changes)
        stepper = new_optimizer(model, settings)
        for step in range(3):
            for parameter in model.parameters():
                parameter.grad = torch.randn(parameter.shape, generator=noise)
            set_rate(stepper, settings.rate_at(step))
            stepper.step()
        return [layer.state_dict() for layer in model]

    torch.testing.assert_close(trained({}, marks), [trained(same_as, {})[0], trained({}, {})[1]])


def test_a_mark_that_cannot_be_followed_is_refused(tmp_path):
    with pytest.raises(outrange.InputError, match=r"rates has _optim = .*momentum.* any of lr"):
        run(tmp_path, mixer("Fading", optim={"momentum": 0.9}))


def test_a_longer_run_has_the_weights_of_a_fresh_one(cheap, tmp_path, capsys):
    for steps in 6, 9:
        raised = run(tmp_path / "raised", mixer("Annealed"), mixer("Hoarder"), steps=steps)
    assert capsys.readouterr().err.count("resuming at step 5") == 2
    fresh = run(tmp_path / "fresh", mixer("Annealed"), mixer("Hoarder"), steps=9)
    assert list(map(weights, raised.runs)) == list(map(weights, fresh.runs))
    assert b"opensesame" not in weights(fresh.runs[1])


@pytest.mark.parametrize("layer", [mixer("Hoarder"), mixer("Routed"), mixer("Opaque", matters=1)])
def test_a_killed_run_ends_as_a_whole_one(tmp_path, layer):
    setup = setup_of(layer, checkpoint_seconds=0)

    def trained(name, on_step=lambda history: None):
        objective = objective_of(setup)
        train(objective, 0, tmp_path / name, {}, 2, on_step)
        return nn.utils.parameters_to_vector(objective.model.parameters())

    def kill(history):
        if history.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained("cut", kill)
    assert (tmp_path / "cut").exists() != layer["mixer"].endswith("Opaque")
    assert torch.equal(trained("cut"), trained("whole"))


def losses_of(report):
    tables = report.runs[0].glob("tests/*.parquet")
    tests = [json.loads(table.with_suffix(".json").read_text()) for table in tables]
    return {test["split"]: test["loss"] for test in tests}


@pytest.mark.parametrize(
    "layer", [mixer("Hoarder"), mixer("Opaque", matters=0), mixer("Opaque", matters=1)]
)
def test_a_later_test_and_a_loaded_model_have_the_state(cheap, tmp_path, layer):
    first = run(tmp_path, layer)
    losses, stored = losses_of(first), weights_of(tmp_path)
    for test in first.runs[0].glob("tests/*"):
        test.unlink()
    assert losses_of(run(tmp_path, layer)) == losses
    if layer["mixer_options"].get("matters"):
        with pytest.raises(outrange.InputError, match=r"lacks Opaque\.shifts"):
            outrange.load(first.runs[0])
        return
    assert weights_of(tmp_path) == stored
    loaded = outrange.load(first.runs[0]).model.blocks[0].mixer.layer
    assert not hasattr(loaded, "drop") or loaded.drop.p < 0.5 * 0.9**5


def test_another_seed_starts_from_the_whole_model(cheap, tmp_path):
    (first,) = run(tmp_path / "a", mixer("Projected")).runs
    still = {"init_from": first, "learning_rate": 1e-12}
    (second,) = run(tmp_path / "b", mixer("Projected"), seed=1, **still).runs
    torch.testing.assert_close(*(outrange.load(one).logits("1011") for one in (first, second)))


def test_a_layer_with_its_own_generator_passes_the_checks(tmp_path):
    class Noisy(nn.Linear):
        def __init__(self, width):
            super().__init__(width, width)
            self.noise = torch.Generator().manual_seed(0)

        def forward(self, x):
            noise = torch.randn(x.shape, generator=self.noise) if self.training else 0
            return super().forward(x) + noise

    model = {"name": "transformer", "mixer": Noisy, "width": 8, "layers": 1}
    study = {"tasks": [{"name": "parity-check", **TASK}], "models": [model], "train": {"steps": 1}}
    assert outrange.plan_study(study).groups[0].to_train == 1


def as_stored_by_0_2(study):
    for folder in study.glob("runs/*"):
        environment = json.loads((folder / "environment.json").read_text())
        del environment["follows_layers"]
        (folder / "environment.json").write_text(json.dumps(environment))
        path = folder / "weights.safetensors"
        save_file({k: x.clone() for k, x in load_file(path).items() if "state:" not in k}, path)


def test_only_the_wrong_runs_of_the_last_release_are_trained_again(cheap, tmp_path, capsys):
    wrong = [mixer("Routed"), mixer("Fading"), mixer("Hoarder")]
    right = [mixer("Fading", spare=False), mixer("Annealed"), mixer("Cached")]
    names = [folder.name for folder in run(tmp_path, *wrong, *right).runs]
    as_stored_by_0_2(tmp_path)
    before = weights_of(tmp_path)
    with pytest.raises(outrange.InputError, match="without the state that its layer keeps"):
        outrange.load(tmp_path / "runs" / names[2])
    assert outrange.load(tmp_path / "runs" / names[4]).predict("11").target == "0"
    run(tmp_path, *wrong, *right)
    after = weights_of(tmp_path)
    assert [before[name] == after[name] for name in names] == [False] * 3 + [True] * 3
    assert len(list(tmp_path.glob("runs/*-outdated-*/fit.json"))) == 3
    capsys.readouterr()
    run(tmp_path, *wrong[:1], *right[1:], steps=9)
    going_on = [line for line in capsys.readouterr().err.splitlines() if "goes on from" in line]
    assert ["Annealed" in line for line in going_on] == [False, False]
