from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import outrange
from helpers import CPU, SMALL_ORBIT, objective_of, small_setup, small_study
from outrange import TokenBatch
from outrange.engine.hardware import autocast
from outrange.engine.steps import accumulate_gradients
from outrange.models.orbit import Chain, prune


def collate(*examples):
    return TokenBatch.collate(examples, torch.device("cpu"))[0]


def orbit(**options):
    setup = small_setup("orbit", options)
    return setup.new_model(0).eval(), setup.task


@given(st.integers(1, 70), st.integers(1, 6), st.integers(0, 99))
def test_doubling_equals_stepping(steps, states, seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 4 * torch.randn(2, states + 1, states, generator=generator, dtype=torch.float64)
    chances = logits.requires_grad_().softmax(-1)
    start, transition = chances[:, 0], chances[:, 1:]
    rows = [start]
    while len(rows) < steps:
        rows.append(torch.einsum("bi,bij->bj", rows[-1], transition))
    both = Chain(start, transition).walk(steps), torch.stack(rows, dim=1)
    torch.testing.assert_close(*both)
    gradients = (torch.autograd.grad(y.square().sum(), logits, retain_graph=True) for y in both)
    torch.testing.assert_close(*gradients)


def plain_transition(pointers, h, head):
    """One head's matrix, move by move."""
    places = len(h)
    gates = pointers.gate(h).view(places, pointers.heads, -1)[:, head].softmax(-1)
    if pointers.jump:
        q, k = pointers.jump(h).view(places, pointers.heads, 2, -1)[:, head].unbind(1)
        landing = (q @ k.T / q.shape[1] ** 0.5).softmax(-1)
    else:
        landing = torch.eye(places)
    matrix = torch.zeros(places, places)
    for i in range(places):
        for chance, to in zip(gates[i], (i + 1, i, i - 1, None), strict=False):
            matrix[i] += chance * (torch.eye(places)[to] if to in range(places) else landing[i])
    return matrix


@pytest.mark.parametrize("jump", [True, False])
@torch.no_grad()
def test_the_model_agrees_with_its_equations_stepped_one_by_one(jump):
    model, task = orbit(jump=jump, prune=0)
    example, pointers, clocks = task.solve("123+45="), model.pointers, model.clocks
    e = torch.cat([model.begin[None], model.embedding(torch.tensor(example.prompt).long())])
    window = pointers.convolution.window
    kernel = window.weight.view(16, 3, 16).transpose(1, 2)
    h = pointers.norm(e + F.gelu(F.conv1d(e.T, kernel, window.bias, padding=1).T))
    values = model.values(e).view(len(e), 2, -1)
    at = list(pointers.start(h).softmax(0).T)
    ticks, expected = clocks.start.softmax(-1), []
    for _ in example.answer:
        read = torch.cat([at[head] @ values[:, head] for head in range(2)])
        expected.append(model.head(read + clocks.output(ticks.flatten())))
        at = [at[head] @ plain_transition(pointers, h, head) for head in range(2)]
        ticks = torch.einsum("ci,cij->cj", ticks, clocks.transition.softmax(-1))
    logits = model(collate(example))[0, len(example.prompt) - 1 :]
    torch.testing.assert_close(logits, torch.stack(expected))


@pytest.mark.parametrize("layers", [0, 1])
@torch.no_grad()
def test_renumbering_the_tokens_changes_nothing(layers):
    model, task = orbit(layers=layers)
    examples = task.sample("extrapolation", 12, 0)
    before = model(collate(*examples))
    new_id = np.random.default_rng(0).permutation(len(task.vocabulary))
    for rows in model.embedding.weight, model.head[-1].weight, model.head[-1].bias:
        rows[new_id] = rows.clone()
    renumbered = [replace(e, prompt=new_id[e.prompt], answer=new_id[e.answer]) for e in examples]
    batch = collate(*renumbered)
    scored = batch.weights > 0
    torch.testing.assert_close(model(batch)[scored][:, new_id], before[scored])


@pytest.mark.parametrize("layers", [0, 1])
@torch.no_grad()
def test_no_answer_token_sees_itself_a_later_one_or_the_answers_length(layers):
    model, task = orbit(layers=layers)
    example = task.solve("123+45=")
    start = len(example.prompt) - 1
    before = model(collate(example))[0, start:]
    for step in range(len(example.answer)):
        other = replace(example, answer=np.r_[example.answer[:step], [11] * 9])
        after = model(collate(other))[0, start:]
        torch.testing.assert_close(after[: step + 1], before[: step + 1])


@torch.no_grad()
def test_pointers_stay_on_the_prompt_and_in_fp32():
    model, task = orbit()
    short, long = task.solve("1+2="), task.solve("1234567+12345678901=")
    with autocast(CPU.model_copy(update={"precision": "bf16"})):
        pointers = model.probes(collate(short, long))["pointers"]
    assert pointers.dtype == torch.float32
    torch.testing.assert_close(pointers.sum(-1), torch.ones(2, 2, 77), atol=1e-4, rtol=0)
    assert not pointers[0, :, :, len(short.prompt) + 1 :].any()


def test_pruning_stops_a_leak_and_keeps_a_soft_row():
    leaky = torch.tensor([[1e-3, 1 - 1e-3], [1 - 1e-3, 1e-3]])
    start = torch.tensor([1.0, 0.0])
    assert Chain(start, leaky).walk(10_001)[-1, 0] == pytest.approx(0.5, abs=0.01)
    assert Chain(start, prune(leaky, 0.05)).walk(10_001)[-1].tolist() == [1, 0]
    soft = torch.tensor([[0.7, 0.3], [0.5, 0.5]])
    torch.testing.assert_close(prune(soft, 0.05), soft)


@pytest.mark.parametrize(
    "change",
    [
        {"width": 8},
        {"heads": 4},
        {"key_width": 2},
        {"value_width": 4},
        {"ffn_width": 8},
        {"jump": False},
        {"forward_bias": 0},
        {"convolution": False},
        {"clocks": 0},
        {"clock_states": 2},
        {"layers": 1},
        {"prune": 0},
    ],
    ids=str,
)
def test_each_option_has_an_effect(change):
    (plain, task), (changed, _) = orbit(), orbit(**change)
    batch = collate(*task.sample("id", 4, 0))
    assert not torch.allclose(plain(batch), changed(batch))


def test_pruning_leaves_training_alone():
    setups = [small_setup("orbit", {"prune": share}) for share in (0, 1)]
    examples = setups[0].task.sample("train", 8, 0)
    assert len({accumulate_gradients(objective_of(s), examples).item() for s in setups}) == 1
    assert len({setup.run_name(0) for setup in setups}) == 1


def test_the_report_shows_its_pointers_and_what_is_built_in(tmp_path):
    study = small_study(models=[{"name": "orbit", **SMALL_ORBIT}])
    result = outrange.run_study(study, tmp_path, progress=False)
    assert "1-coper-pointers" in result.summary.figures
    assert "Built into orbit: It is told where the prompt ends" in result.page.read_text()
    scores = result.summary.groups[0].splits["id"]
    assert scores["generated_accuracy"] == scores["token_accuracy"]
