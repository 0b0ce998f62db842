"""Every faster way of computing a step is held to the plain one."""

import sys
from functools import partial

import pytest
import torch
from stand_in_kernels import FLASH, masked_attention, stand_in_kernels  # noqa: F401

from helpers import CPU, objective_of, shaken, small_setup
from outrange.engine import code_paths, limits
from outrange.engine.hardware import has_kernels
from outrange.engine.objectives.compiled import CompiledNextToken, can_compile
from outrange.engine.optimizers import new_optimizer
from outrange.engine.steps import Stepper, accumulate_gradients
from outrange.models.transformer import Transformer

PLAIN = CPU.model_copy(update={"tuned": False})
MANY_LENGTHS = {"task_name": "copy", "task": {"train_lengths": [1, 12], "test_lengths": [[13, 14]]}}


def loss_and_gradient(setup, path, examples):
    objective = objective_of(setup, path=path)
    shaken(objective.model)
    loss = accumulate_gradients(objective, examples)
    return loss, torch.cat([p.grad.flatten() for p in objective.model.parameters()])


def distance(found, expected):
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("model", "options", "loss_on"),
    [
        ("transformer", {"layers": 2}, "answer"),
        ("transformer", {"style": "opt"}, "all"),
        ("transformer", {"width": 256, "layers": 2, "position": "input-rotary"}, "answer"),
        ("fanformer", {"width": 256}, "all"),
        ("transformer", {"position": "forgetting", "short_convolution": 3}, "answer"),
        *((name, {}, "answer") for name in ("fanformer", "tfkan", "mamba", "rwkv", "lstm")),
    ],
)
def test_the_tuned_path_has_the_plain_ones_loss_and_gradients(model, options, loss_on):
    setup = small_setup(model, options, train={"loss_on": loss_on}, **MANY_LENGTHS)
    examples = setup.task.sample("train", 24, 0)
    expected = loss_and_gradient(setup, PLAIN, examples)
    assert distance(loss_and_gradient(setup, CPU, examples), expected) < 1e-5
    if options.get("width"):  # a wide first layer shares repeats, but not in bf16
        return
    bf16 = CPU.model_copy(update={"precision": "bf16"})
    assert distance(loss_and_gradient(setup, bf16, examples), expected) < 0.1


def test_a_step_is_split_to_fit_the_memory_budget(monkeypatch):
    setup = small_setup("mamba", {})
    examples = setup.task.sample("train", 32, 0)
    whole = loss_and_gradient(setup, CPU, examples)
    monkeypatch.setattr(limits, "CPU_BUDGET", 500_000)
    monkeypatch.setattr(limits, "SMALL_MODEL", 0)
    objective = objective_of(setup)
    passes = objective.passes(examples)
    assert len(passes) > 2
    for one in passes:
        kept = limits.bytes_kept(
            objective.model, partial(objective.loss_sum, one), objective.device
        )
        assert kept < 1.2 * 500_000
    assert distance(loss_and_gradient(setup, CPU, examples), whole) < 1e-5


@pytest.fixture
def as_gpu(monkeypatch):
    monkeypatch.setattr("outrange.engine.objectives.base.has_kernels", lambda path: path.tuned)


@pytest.fixture
def kernel_calls(as_gpu, stand_in_kernels):  # noqa: F811
    """The GPU path on the CPU, with plain loops in the kernels' place."""
    return stand_in_kernels


def path_and_notices(setup, device="cpu", earlier=None):
    notices = []
    model = setup.new_model(0)
    path = code_paths.choose_path(model, setup.task, setup.train, device, notices.append, earlier)
    return path, notices


@pytest.mark.parametrize("model", ["transformer", "mamba", "rwkv"])
def test_the_kernels_get_arguments_that_give_the_plain_gradients(kernel_calls, model):
    setup = small_setup(model, **MANY_LENGTHS)
    examples = setup.task.sample("train", 6, 0)
    expected = loss_and_gradient(setup, PLAIN, examples)
    assert not kernel_calls
    assert distance(loss_and_gradient(setup, CPU, examples), expected) < 0.01
    assert kernel_calls
    assert path_and_notices(setup) == (CPU, [])


@pytest.mark.parametrize(
    ("kernel", "notice"),
    [
        (lambda q, k, v, *rest, **named: v.float(), "% off"),
        (lambda *rest, **named: 1 / 0, "failed: division by zero"),
    ],
)
def test_a_bad_kernel_means_the_plain_path_and_one_line(kernel_calls, monkeypatch, kernel, notice):
    monkeypatch.setattr(FLASH, kernel)
    path, (said,) = path_and_notices(small_setup())
    assert path == PLAIN
    assert notice in said


@pytest.mark.parametrize("more", [{}, {"compiled": True}, {"batched": True, "threads": 3}])
def test_a_resumed_run_leaves_kernels_that_now_fail(kernel_calls, monkeypatch, more):
    monkeypatch.setattr(FLASH, lambda *rest, **named: 1 / 0)
    earlier = CPU.model_copy(update=more)
    path, (said,) = path_and_notices(small_setup(), earlier=earlier)
    assert path == earlier.model_copy(update={"tuned": False, "compiled": False})
    assert "failed" in said


def test_a_resumed_run_keeps_a_path_that_works(kernel_calls):
    earlier = CPU.model_copy(update={"threads": 3, "precision": "bf16", "batched": True})
    assert path_and_notices(small_setup(), earlier=earlier) == (earlier, [])


@pytest.mark.parametrize("trained_on", ["cpu", "cuda:1"])
def test_kernels_that_training_rejected_stay_rejected(kernel_calls, trained_on):
    earlier = PLAIN.model_copy(update={"device": trained_on})
    assert path_and_notices(small_setup(), earlier=earlier) == (PLAIN, [])
    assert not kernel_calls


def test_without_fla_it_says_so(as_gpu, monkeypatch):
    monkeypatch.setattr("outrange.models.ops.backends.find_spec", lambda name: None)
    monkeypatch.delitem(sys.modules, "fla", raising=False)
    path, (said,) = path_and_notices(small_setup("rwkv"))
    assert path == CPU
    assert "fla-core" in said


def test_tuned_false_is_the_plain_path():
    setup = small_setup(train={"tuned": False})
    assert path_and_notices(setup) == (PLAIN, [])
    one = objective_of(setup, path=PLAIN).collate(setup.task.sample("train", 8, 0))
    assert one.batch.layout.index is None


def losses_on(setup, path, notify=pytest.fail):
    objective = objective_of(setup, path=path)
    optimizer = new_optimizer(objective.model.to(path.device), setup.train)
    stepper = Stepper(objective, optimizer, 0, notify)
    examples = setup.task.sample("train", 32, 0)
    return [stepper.take(examples[step::4], step).item() for step in range(4)]


COMPILED = CPU.model_copy(update={"compiled": True})


def test_the_compiled_step_is_one_graph_with_the_plain_losses(kernel_calls, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(FLASH, masked_attention)
    compiler = partial(torch.compile, backend=backend, fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda loss_sum, **options: compiler(loss_sum))
    setup = small_setup(train={"learning_rate": 0.1, "warmup_steps": 0}, **MANY_LENGTHS)
    expected = losses_on(setup, PLAIN)
    assert losses_on(setup, COMPILED) == pytest.approx(expected, rel=2e-3)  # bf16
    assert 1 <= len(graphs) <= 3  # later ones have the numbers of tokens and labels as variables


@pytest.mark.parametrize("ids", [{}, {"position_ids": "coupled"}])
def test_a_padded_step_has_the_plain_offsets_and_position_ids(monkeypatch, ids):
    monkeypatch.setattr(torch, "compile", lambda loss_sum, **options: loss_sum)
    options = {"position": "learned", "random_offset": True}
    task = {"train_lengths": [1, 5], "test_lengths": [[6, 7]], **ids}
    setup = small_setup("transformer", options, task, {"learning_rate": 0.1}, "addition")
    assert losses_on(setup, COMPILED) == pytest.approx(losses_on(setup, PLAIN), rel=1e-4)


def test_when_compiling_fails_it_goes_on_and_says_so_once(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda loss_sum, **options: lambda one: 1 / 0)
    setup, notices = small_setup(), []
    found = losses_on(setup, COMPILED, notices.append)
    assert found == pytest.approx(losses_on(setup, PLAIN), rel=1e-4)
    assert len(notices) == 1


class OwnForward(Transformer):
    def forward(self, batch):
        return super().forward(batch) * torch.rand(())


@pytest.mark.parametrize(
    ("model", "options", "can"),
    [
        ("transformer", {"dropout": 0.1}, True),
        ("fanformer", {"position": "learned"}, True),
        ("transformer", {"position": "t5"}, False),
        ("transformer", {"randomized_positions": True}, False),
        ("lstm", {}, False),
        (OwnForward, {}, False),
    ],
)
def test_only_a_plain_transformer_is_compiled(model, options, can):
    assert can_compile(objective_of(small_setup(model, options))) == can


def test_a_compiled_step_meets_few_shapes(kernel_calls):
    setup = small_setup(train={"steps": 200, "batch_size": 32}, **MANY_LENGTHS)
    objective = CompiledNextToken(objective_of(setup, path=COMPILED))
    examples = setup.task.sample("train", 200 * 32, 0)
    passes = [objective.passes(examples[at : at + 32])[0] for at in range(0, len(examples), 32)]
    assert len({one.batch.tokens.shape for one in passes}) == 1
    assert len({len(one.batch.layout.index) for one in passes}) <= 10
    assert len({len(one.places) for one in passes[20:]}) <= 2
    assert all(one.at_places(one.weights).sum() == one.weights.sum() for one in passes)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA GPU")
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("model", ["transformer", "mamba", "rwkv", "lstm"])
def test_on_a_gpu_the_kernels_and_the_compiled_step_agree_with_the_cpu(model):
    setup = small_setup(model, {"width": 64}, train={"steps": code_paths.MIN_STEPS_TO_COMPILE})
    path, notices = path_and_notices(setup, "cuda")
    assert path.tuned, notices
    assert path.compiled == (model == "transformer")
    assert losses_on(setup, path) == pytest.approx(losses_on(setup, PLAIN), rel=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA GPU")
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "mixer", ["deltanet", "gated-deltanet", "gla", "linear-attention", "mamba2"]
)
def test_the_linear_layers_keep_flas_kernels(mixer):
    """A path stays tuned only if its kernels agreed with the forms in torch."""
    path, notices = path_and_notices(small_setup(mixer, {"width": 64, "layers": 1}), "cuda")
    assert (has_kernels(path), notices) == (True, [])
