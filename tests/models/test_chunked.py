"""The linear layers' recurrence, held to flash-linear-attention's naive forms."""

import ast
import sys
from functools import cache
from importlib.metadata import distribution
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from outrange.bench.recurrence import fla_naive
from outrange.models.layout import Layout
from outrange.models.ops.chunked import CHUNKED, Steps
from outrange.models.ops.cpu.chunked import recur

CPU = torch.device("cpu")
FAST = [CHUNKED.portable, recur]
# The folder of fla that has each form: its decay, whether it has the delta rule, and its writes.
FORMS = {
    "linear_attn": (None, False, 1),
    "simple_gla": ("scalar", False, 1),
    "gla": ("channels", False, 1),
    "delta_rule": (None, True, 1),
    "gated_delta_rule": ("scalar", True, 1),
    "kda": ("channels", True, 1),
    "gated_delta_product": ("scalar", True, 3),
    "gated_delta_product, no decay": (None, True, 2),
}


def draw(form, tokens, strength=0.1, heads=3, key_width=7, value_width=5):
    """Half of the decays are weak, so that something is left to check between strong ones."""
    torch.manual_seed(0)
    decay, delta, writes = FORMS[form]
    shape = (tokens, heads, key_width if decay == "channels" else 1)
    steps = Steps(
        torch.randn(tokens, heads, key_width) / key_width**0.5,
        F.normalize(torch.randn(tokens, writes, heads, key_width), dim=-1),
        torch.randn(tokens, writes, heads, value_width),
        -torch.rand(shape) * torch.where(torch.rand(shape) < 0.5, strength, 0.01)
        if decay
        else None,
        2 * torch.rand(tokens, writes, heads, 1) if delta else None,
    )
    return Steps(*(None if x is None else x.requires_grad_() for x in steps))


def naive(folder, q, k, v, g=None, beta=None, state=None, writes=1):
    """With fla's shapes. Some of its forms always divide q by the root of its width."""
    q, kept = q * q.shape[-1] ** 0.5, {"initial_state": state, "output_final_state": True}
    if folder == "delta_rule":
        heads_first = (x.transpose(1, 2) for x in (q, k, v, beta))
        output, last = fla_naive(folder).delta_rule_recurrence(*heads_first, **kept)
        return output.transpose(1, 2), last
    named = {"gk" if folder == "gla" else "g": g, "beta": beta}
    named = {name: x for name, x in named.items() if x is not None}
    if folder == "gated_delta_product":
        named |= {"g": g, "scale": q.shape[-1] ** -0.5, "num_householder": writes}
    return getattr(fla_naive(folder), f"naive_recurrent_{folder}")(q, k, v, **named, **kept)


def oracle(form, steps, examples, state=None):
    rows = (
        None if x is None else x.flatten(0, -3).unflatten(0, (examples, -1)).squeeze(-1)
        for x in steps
    )
    output, last = naive(form.split(",")[0], *rows, state=state, writes=steps.k.shape[1])
    return output.flatten(0, 1), last


def with_gradients(outputs, inputs):
    noise = torch.Generator().manual_seed(1)
    loss = sum((x * torch.randn(x.shape, generator=noise)).sum() for x in outputs)
    return [*outputs, *torch.autograd.grad(loss, [x for x in inputs if x is not None])]


def assert_agree(ours, theirs, inputs, tolerance=1e-4):
    found, expected = with_gradients(ours, inputs), with_gradients(theirs, inputs)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("length", "strength"), [(1, 1.0), (45, 0.1), (45, 60.0)])
def test_outputs_states_and_gradients_are_flas(form, length, strength):
    steps, state = draw(form, 2 * length, strength), torch.randn(2, 3, 7, 5, requires_grad=True)
    for backend in *FAST, CHUNKED.reference:
        ours = backend(steps, Layout.rectangle(2, length), state)
        assert_agree(ours, oracle(form, steps, 2, state), [*steps, state])


@pytest.mark.parametrize("form", [form for form, (decay, _, _) in FORMS.items() if decay])
@pytest.mark.parametrize("backend", FAST)
def test_a_state_that_is_wiped_at_every_step_gives_finite_and_right_gradients(form, backend):
    steps = draw(form, 41)
    steps = steps._replace(log_decay=torch.full_like(steps.log_decay, -1e4).requires_grad_())
    ours, _ = backend(steps, Layout.rectangle(1, 41), None)
    assert_agree([ours], oracle(form, steps, 1)[:1], steps)


def each_alone(form, steps, lengths):
    parts = ([None] * len(lengths) if x is None else x.split(lengths) for x in steps)
    return torch.cat([oracle(form, Steps(*own), 1)[0] for own in zip(*parts, strict=True)])


@pytest.mark.parametrize("form", FORMS)
def test_packed_examples_get_what_each_gets_alone(form):
    lengths = [3, 50, 50, 1, 7, 8, 9, 33]
    steps, layout = draw(form, sum(lengths)), Layout.packed(np.array(lengths), CPU)
    for backend in *FAST, CHUNKED.reference:
        output, state = backend(steps, layout, None)
        assert state is None
        assert_agree([output], [each_alone(form, steps, lengths)], steps)


@pytest.mark.parametrize("form", FORMS)
def test_heads_of_several_vectors_are_fused_rightly(form):
    steps = draw(form, 40, key_width=35, value_width=18)
    ours, _ = recur(steps, Layout.rectangle(2, 20), None)
    assert_agree([ours], oracle(form, steps, 2)[:1], steps)


@pytest.mark.parametrize("backend", FAST)
def test_a_long_run_of_reflections_keeps_its_precision(backend):
    """Parity's solution: one key, and β = 2 at each 1. It is the worst triangular system."""
    torch.manual_seed(0)
    bits, key = torch.randint(2, (2000, 1, 1, 1)).float(), torch.eye(4)[0].expand(2000, 1, 4)
    steps = Steps(key, key[:, None], bits / 2, beta=2 * bits)
    output, _ = backend(steps, Layout.rectangle(1, 2000), None)
    torch.testing.assert_close(output.flatten(), bits.flatten().cumsum(0) % 2)


@pytest.mark.parametrize("form", ["gla", "gated_delta_product"])
@pytest.mark.parametrize("backend", FAST)
def test_memory_is_linear_in_the_length(form, backend):
    def saved(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            backend(draw(form, length), Layout.rectangle(1, length), None)
        return sum(sizes)

    assert saved(1280) < 4.2 * saved(320)


@cache
def kernel_parameters(folder):
    """Read from fla's source, since importing it needs Triton."""
    source = distribution("fla-core").locate_file(f"fla/ops/{folder}/chunk.py").read_text("utf-8")
    (kernel,) = (x for x in ast.parse(source).body if getattr(x, "name", "") == f"chunk_{folder}")
    names = [argument.arg for argument in kernel.args.args]
    return set(names[: -len(kernel.args.defaults)]), set(names)


def stand_in(folder):
    def kernel(**named):
        required, known = kernel_parameters(folder)
        assert required <= named.keys() <= known
        assert all(named[x].dtype == torch.bfloat16 and named[x].shape[-1] % 2 == 0 for x in "qkv")
        assert torch.equal(named["cu_seqlens"], named["cu_seqlens_cpu"])
        writes, outputs = named.get("num_householder", 1), []
        for start, end in named["cu_seqlens"].unfold(0, 2, 1).tolist():
            rows = {"q": 1, "k": writes, "v": writes, "g": 1, "beta": writes}
            own = {
                name: named[name][:, start * each : end * each].float()
                for name, each in rows.items()
                if named.get(name) is not None
            }
            form = "linear_attn" if folder == "simple_gla" and "g" not in own else folder
            outputs.append(named["scale"] * naive(form, **own, writes=writes)[0])
        return torch.cat(outputs, dim=1), None

    return SimpleNamespace(**{f"chunk_{folder}": kernel})


@pytest.mark.parametrize("form", FORMS)
def test_flas_kernels_are_called_as_their_source_asks(form, monkeypatch):
    folder = form.split(",")[0].replace("linear_attn", "simple_gla")
    monkeypatch.setitem(sys.modules, f"fla.ops.{folder}", stand_in(folder))
    steps, layout = draw(form, 9), Layout.packed(np.array([5, 4]), CPU).with_offsets(CPU)
    if steps.beta is None:  # as in Mamba-2, one head of q and k serves all
        steps = steps._replace(q=steps.q[:, :1], k=steps.k[:, :, :1])
    ours, theirs = (
        backend(steps, layout, None)[:1] for backend in (CHUNKED.cuda, CHUNKED.portable)
    )
    assert_agree(ours, theirs, steps, tolerance=0.06)  # bf16
