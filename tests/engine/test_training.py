from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import CPU, objective_of, small_setup, train
from outrange import TokenBatch
from outrange.engine import hardware
from outrange.engine.code_paths import choose_path
from outrange.engine.objectives.base import plan_passes
from outrange.engine.settings import TrainSettings
from outrange.engine.steps import accumulate_gradients
from outrange.models.mixers.base import Mixer
from outrange.models.transformer import Transformer


def trained(tmp_path, watched=(), on_step=lambda history: None, options=None, **settings):
    setup = small_setup(options=options, train={"warmup_steps": 2, **settings})
    path = hardware.choose_code_path("cpu", setup.train.precision, setup.new_model(0))
    objective = objective_of(setup, path=path)
    samples = {split: setup.task.sample(split, 4, 0) for split in watched}
    history = train(objective, 0, tmp_path / "checkpoint", samples, 2, on_step)
    return torch.nn.utils.parameters_to_vector(objective.model.parameters()), history


def test_a_batch_worked_by_hand():
    task = small_setup().task
    examples = [task.solve("12+3="), task.solve("1+1=")]
    batch, targets = TokenBatch.collate(examples, torch.device("cpu"), pack=True)
    assert batch.tokens.tolist() == [[1, 2, 10, 3, 11, 4], [1, 10, 1, 11, 0, 0]]
    assert (batch.lengths.tolist(), batch.answer_starts.tolist()) == ([6, 4], [5, 4])
    assert batch.weights.tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 0, 0]]
    assert targets[batch.weights > 0].tolist() == [4, 5, 2]
    assert len(batch.layout.flatten(batch.tokens)) == 10


def test_the_transformer_computes_no_padding():
    objective, rows = objective_of(small_setup()), []
    examples = objective.task.sample("train", 32, 0)
    for layer in objective.model.blocks[0].mixer, objective.model.blocks[0].ffn:
        layer.register_forward_hook(lambda _, x, y: rows.append(len(y)))
    accumulate_gradients(objective, examples)
    assert rows[-2] == sum(example.length - 1 for example in examples)
    assert rows[-1] == sum(len(example.answer) for example in examples)  # it is the last layer


@given(st.lists(st.integers(1, 60), max_size=40), st.booleans())
def test_passes_hold_each_example_once_within_the_budget(lengths, packed):
    passes = plan_passes([SimpleNamespace(length=n) for n in lengths], packed, max_tokens=100)
    assert sorted(row for rows in passes for row in rows) == list(range(len(lengths)))
    for sizes in ([lengths[row] for row in rows] for rows in passes):
        assert (sum(sizes) if packed else len(sizes) * max(sizes)) <= 100
        assert packed or 2 * min(sizes) >= max(sizes)


def test_averaging_by_example_weighs_each_alike():
    objective = objective_of(small_setup(train={"loss_average": "examples"}))
    examples = objective.task.sample("train", 12, 0)
    alone = torch.stack([accumulate_gradients(objective, [example]) for example in examples])
    torch.testing.assert_close(accumulate_gradients(objective, examples), alone.mean())


def test_the_step_never_reads_from_the_device():
    # A meta tensor has no values: reading one, as a wait on the device does, raises.
    path = CPU.model_copy(update={"device": "meta"})
    objective = objective_of(small_setup(options={"dropout": 0.1}), path=path)
    objective.model.to("meta")
    objective.path = CPU
    assert accumulate_gradients(objective, objective.task.sample("train", 8, 0)).is_meta


def test_the_rate_warms_up_holds_and_decays():
    settings = TrainSettings(steps=8, learning_rate=1, warmup_steps=2, decay_share=0.5)
    assert [settings.rate_at(step) for step in range(8)] == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 7},
        {"optimizer": "muon"},
        {"batch_size": 9},
        {"learning_rate": 0.01},
        {"warmup_steps": 0},
        {"decay_share": 1},
        {"weight_decay": 0.5},
        {"weight_decay_on": "matrices"},
        {"betas": [0.5, 0.5]},
        {"clip_norm": 0.01},
        {"loss_on": "all"},
        {"loss_average": "examples"},
        {"precision": "bf16"},
    ],
    ids=str,
)
def test_each_setting_has_an_effect(tmp_path, change):
    weights, _ = trained(tmp_path, **change)
    assert weights.isfinite().all()
    assert not torch.equal(trained(tmp_path)[0], weights)


def test_watching_a_split_never_steers(tmp_path):
    options = {"dropout": 0.1}
    weights, history = trained(tmp_path, ["hollow", "far"], options=options)
    assert torch.equal(weights, trained(tmp_path, options=options)[0])
    assert [point[:2] for point in history.curves] == [
        (step, split) for step in (3, 6) for split in ("hollow", "far", "train")
    ]


@pytest.mark.parametrize("stop_at", [1, 3, 5])
def test_an_interrupted_loop_ends_with_the_same_weights_and_curves(tmp_path, stop_at):
    options = {"dropout": 0.1, "position": "learned", "random_offset": True}
    expected, undisturbed = trained(tmp_path, ["id"], options=options)

    def interrupt(history):
        if history.step == stop_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path, ["id"], interrupt, options, checkpoint_seconds=0)
    steps = []
    weights, history = trained(tmp_path, ["id"], lambda now: steps.append(now.step), options)
    assert steps[0] == stop_at
    assert torch.equal(weights, expected)
    assert [tuple(point) for point in history.curves] == undisturbed.curves


def test_training_stops_at_the_first_check_at_which_val_is_solved(tmp_path):
    task = {"train_lengths": [1, 1], "test_lengths": [[2, 2]], "symbols": 4}

    def run(**settings):
        fixed = {"steps": 200, "learning_rate": 0.01, "warmup_steps": 0, "decay_share": 0}
        objective = objective_of(small_setup(task=task, task_name="copy", train=fixed | settings))
        history = train(objective, 0, tmp_path / "checkpoint", {}, 1, lambda history: None)
        examples = objective.task.sample("val", 100, 0)
        with torch.no_grad():
            answers = [prediction.forced for prediction in objective.predict(examples, False)]
        return history, answers == [example.target for example in examples]

    history, solved = run(stop_check_steps=5)
    assert solved
    assert history.step in range(10, 200, 5)
    assert history.curves[-1][0] == history.step
    assert not run(steps=history.step - 5)[1]
    assert run(steps=history.step)[0].curves == history.curves  # checking changes nothing
    early, solved = run(stop_check_steps=1, stop_check_examples=1)
    assert early.step < history.step
    assert not solved


def test_a_cut_off_checkpoint_starts_over(tmp_path):
    expected, _ = trained(tmp_path, checkpoint_seconds=0)
    checkpoint = tmp_path / "checkpoint"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert torch.equal(trained(tmp_path)[0], expected)


@pytest.mark.parametrize(
    ("instructions", "width", "precision"),
    [(True, 896, "bf16"), (True, 64, "fp32"), (False, 896, "fp32")],
)
def test_bf16_only_where_the_cpu_gains(monkeypatch, instructions, width, precision):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: instructions)
    layer = torch.nn.Linear(width, width)
    assert hardware.choose_code_path("cpu", "auto", layer).precision == precision


class PlainSum(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.out = torch.nn.Linear(width, width)

    def forward(self, x):
        return self.out(x.cumsum(1))


class OnlyInBf16(PlainSum):
    def forward(self, x):
        assert torch.is_autocast_enabled("cpu"), "this kernel takes bf16"
        return super().forward(x)


class OwnMixer(Mixer):
    def forward(self, x, context):
        return x


class OwnModel(Transformer):
    pass


@pytest.mark.parametrize(
    ("model", "mixer", "asked", "earlier", "precision"),
    [
        ("transformer", "attention", "auto", None, "bf16"),
        ("transformer", PlainSum, "auto", None, "fp32"),
        ("transformer", OwnMixer, "auto", None, "fp32"),
        (OwnModel, "attention", "auto", None, "fp32"),
        ("transformer", OnlyInBf16, "auto", None, "bf16"),
        ("transformer", PlainSum, "bf16", None, "bf16"),
        ("transformer", PlainSum, "auto", "bf16", "bf16"),
    ],
)
def test_a_users_wide_model_stays_in_fp32_on_a_cpu_with_bf16(
    monkeypatch, model, mixer, asked, earlier, precision
):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: True)
    sizes = {"width": 512, "ffn_width": 512, "layers": 1, "mixer": mixer}
    setup, notices = small_setup(model, sizes, train={"precision": asked}), []
    stored = earlier and CPU.model_copy(update={"precision": earlier})
    path = choose_path(setup.new_model(0), setup.task, setup.train, "cpu", notices.append, stored)
    assert path.precision == precision
    assert ["fails in fp32" in notice for notice in notices] == [True] * (mixer is OnlyInBf16)


@pytest.mark.parametrize(
    ("gpus", "mps", "device"), [(2, False, "cuda"), (0, True, "cpu"), (0, False, "cpu")]
)
def test_the_best_device_is_picked(monkeypatch, gpus, mps, device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert hardware.choose_device("auto") == device
    assert not mps or hardware.choose_device("mps") == "mps"


@pytest.mark.parametrize("device", [name for name in hardware.available_devices() if name != "cpu"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 3e-2)])
def test_an_accelerator_agrees_with_the_cpu(device, precision, tolerance):
    path = CPU.model_copy(update={"device": device, "precision": precision})
    plain, fast = objective_of(small_setup()), objective_of(small_setup(), path=path)
    fast.model.to(path.device)
    examples = plain.task.sample("train", 32, 0)
    losses = [accumulate_gradients(objective, examples).item() for objective in (plain, fast)]
    assert losses[0] == pytest.approx(losses[1], abs=tolerance)
    for ours, theirs in zip(fast.model.parameters(), plain.model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=tolerance, rtol=0)
