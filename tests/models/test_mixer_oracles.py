"""The mixers that are not linear layers, and the kernels in numba, against others' code."""

import importlib.metadata
import importlib.util
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mambapy.mamba import MambaBlock, MambaConfig
from small_mixers import CPU, HEADS, WIDTH, alone, assert_agree, layer_of, model_of, packed

from helpers import USER_CODE
from outrange.models.blocks import convolve
from outrange.models.context import Context
from outrange.models.layout import Layout
from outrange.models.ops.selective_scan import SELECTIVE_SCAN
from outrange.models.ops.wkv import WKV

LENGTHS = np.array([70, 16, 33, 1, 17])


def fla_naive(folder):
    """Importing fla's packages would need Triton."""
    path = importlib.metadata.distribution("fla-core").locate_file(f"fla/ops/{folder}/naive.py")
    spec = importlib.util.spec_from_file_location(f"naive_{folder}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def rows(length):
    return torch.randn(length, WIDTH, requires_grad=True)


def heads_of(layer, x):
    return layer.project(x).view(1, len(x), 3, HEADS, -1).unbind(2)


@pytest.mark.parametrize(("window", "length"), [(1, 9), (5, 300), (129, 300), (200, 150)])
def test_sliding_window_agrees_with_fla(window, length):
    layer, x = layer_of("sliding-window", {"window": window}), rows(length)
    theirs, _ = fla_naive("attn").naive_parallel_attn(*heads_of(layer, x), window_size=window)
    assert_agree(alone(layer, x), layer.output(theirs[0].flatten(1)), x, *layer.parameters())


@pytest.mark.parametrize("position", ["rope", "alibi", "t5", "fire", "forgetting"])
@torch.no_grad()
def test_a_window_takes_each_position_scheme_in_bands_and_from_its_cache(position):
    """One layer's last output is that of full attention over the window, if distance decides."""
    options = {"position": position, "layers": 1}
    model = model_of("sliding-window", **options, mixer_options={"window": 7}).eval()
    tokens = torch.randint(6, (140,)).tolist()
    logits, cache = model.logits_of(tokens), model.new_cache(140)
    parts = torch.tensor([tokens]).split([1] * 140, dim=1)
    cached = torch.cat([model.extend(part, cache) for part in parts])
    torch.testing.assert_close(cached, logits, atol=1e-4, rtol=1e-4)
    full = model_of("attention", **options).eval()  # fire reads the place only past 512
    for end in 5, 130, 140:
        expected = full.logits_of(tokens[max(0, end - 7) : end])[-1]
        torch.testing.assert_close(logits[end - 1], expected, atol=1e-4, rtol=1e-4)


def test_a_window_with_dropout_sees_nothing_outside_it():
    model = model_of("sliding-window", layers=1, dropout=0.3, mixer_options={"window": 150})
    x = torch.randn(400, 16, requires_grad=True)
    (gradient,) = torch.autograd.grad(alone(model.blocks[0].mixer, x)[290].sum(), x)
    reached = gradient.any(1).nonzero()
    assert 141 <= reached.min() < 145
    assert reached.max() == 290


@pytest.mark.parametrize("remainder", [False, True])
@pytest.mark.parametrize(("length", "scale"), [(1, 1), (77, 1), (77, 6), (601, 1)])
def test_stick_breaking_agrees_with_fla(remainder, length, scale):
    layer, x = layer_of("stick-breaking", {"remainder": remainder}), rows(length)
    q, k, v = heads_of(layer, scale * x)
    theirs, left = fla_naive("stickbreaking_attn").naive_stickbreaking_attn(q, k, v)
    theirs = layer.output((theirs + remainder * left[..., None] * v)[0].flatten(1))
    assert_agree(alone(layer, scale * x), theirs, x, *layer.parameters())


@pytest.mark.parametrize("name", ["sliding-window", "stick-breaking"])
def test_the_cuda_kernels_get_the_arguments_that_their_naive_forms_take(name, monkeypatch):
    def by_example(offsets, *parts):
        split = (part.float().tensor_split(offsets[1:-1].long(), dim=1) for part in parts)
        return zip(*split, strict=True)

    def flash(q, k, v, offsets, _, longest, longest_key, *, window_size):
        naive, (back, ahead) = fla_naive("attn").naive_parallel_attn, window_size
        assert ahead == 0
        examples = by_example(offsets, q[None], k[None], v[None])
        return torch.cat([naive(*one, window_size=back + 1)[0][0] for one in examples])

    def sticks(q, k, v, cu_seqlens):
        naive = fla_naive("stickbreaking_attn").naive_stickbreaking_attn
        results = zip(*(naive(*one) for one in by_example(cu_seqlens, q, k, v)), strict=True)
        return [torch.cat(parts, dim=1) for parts in results]

    monkeypatch.setattr("outrange.models.ops.attention.varlen_attn", flash)
    stand_in = SimpleNamespace(parallel_stickbreaking_attn=sticks)
    monkeypatch.setitem(sys.modules, "fla.ops.stickbreaking_attn", stand_in)
    options = {"window": 3} if name == "sliding-window" else {"remainder": True}
    layer, x = model_of(name, mixer_options=options).blocks[0].mixer, torch.randn(137, 16)
    layout = Layout.packed(LENGTHS, CPU).with_offsets(CPU)
    on_cuda, expected = (layer(x, Context(layout, backend=b)) for b in ("cuda", "reference"))
    assert 1e-4 < (on_cuda - expected).norm() / expected.norm() < 0.01  # it went through bf16


def test_mamba_agrees_with_mambapy():
    ours, x = layer_of("mamba", {"state_size": 5}), rows(77)
    weights = {
        "in_proj.weight": ours.project.weight,
        "conv1d.weight": ours.convolution.weight.flip(0).T[:, None],
        "conv1d.bias": ours.convolution_bias,
        "x_proj.weight": ours.select.weight,
        "dt_proj.weight": ours.step.weight,
        "dt_proj.bias": ours.step.bias,
        "A_log": ours.log_rates.T,
        "D": ours.skip,
        "out_proj.weight": ours.output.weight,
    }
    block = MambaBlock(MambaConfig(d_model=WIDTH, n_layers=1, d_state=5))
    theirs = torch.func.functional_call(block, weights, x[None], strict=True)
    assert_agree(alone(ours, x), theirs[0], x, *ours.parameters())


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_packed_recurrent_mixer_agrees_with_torchs_cell(name):
    ours, x = layer_of(name, {"hidden_width": 5}), rows(268)
    cell = {"lstm": torch.nn.LSTMCell, "gru": torch.nn.GRUCell}[name](WIDTH, 5)
    weights = {key.removesuffix("_l0"): value for key, value in ours.layer.named_parameters()}
    outputs = []
    for example in x.split([131, 1, 67, 67, 2]):
        state = None
        for token in example:
            state = torch.func.functional_call(cell, weights, (token, state), strict=True)
            outputs.append(state[0] if name == "lstm" else state)
    assert_agree(packed(ours, x), ours.output(torch.stack(outputs)), x, *ours.parameters())


def scan_parts(channels, strength=1.0):
    steps, inputs = torch.randn(2, LENGTHS.sum(), channels)
    write, read = torch.randn(2, LENGTHS.sum(), 5)
    parts = strength * F.softplus(steps), inputs, write, read, -torch.rand(5, channels)
    return [part.requires_grad_() for part in parts]


def wkv_parts(width, decay_logit=0.0):
    r, w, k, v, kappa, a = torch.randn(6, LENGTHS.sum(), 2, width)
    log_w = -math.exp(-0.5) * (w + decay_logit).sigmoid()
    return [x.requires_grad_() for x in (r, log_w, k, v, F.normalize(kappa, dim=-1), a.sigmoid())]


def fused(operation):
    form = operation.on("portable", x=torch.zeros(1))
    assert form is not operation.portable
    return form


@pytest.mark.parametrize("lowest", [0.0, -1.0])
@pytest.mark.parametrize(("channels", "strength"), [(7, 1), (131, 1), (64, 1e-3), (64, 500)])
def test_each_form_of_the_scan_agrees_with_the_reference(lowest, channels, strength):
    parts, layout = scan_parts(channels, strength), Layout.packed(LENGTHS, CPU)
    for form in fused(SELECTIVE_SCAN), SELECTIVE_SCAN.portable:
        expected = SELECTIVE_SCAN.reference(*parts, layout, None, lowest)[0]
        assert_agree(form(*parts, layout, None, lowest)[0], expected, *parts)


def test_a_negative_eigenvalue_flips_the_state():
    one, first = torch.ones(6, 1), torch.eye(6)[:, :1]
    given = 100 * one, first, one, one, -one[:1], Layout.rectangle(1, 6), None
    assert fused(SELECTIVE_SCAN)(*given, -1.0)[0].flatten().tolist() == [1, -1] * 3


@pytest.mark.parametrize(("width", "decay_logit"), [(7, 0), (64, 20), (67, -20)])
def test_the_fused_wkv_agrees_with_flas_generalized_delta_rule(width, decay_logit):
    parts = wkv_parts(width, decay_logit)
    naive, theirs = fla_naive("generalized_delta_rule/dplr").dplr_recurrence, []
    for example in zip(*(part.split(LENGTHS.tolist()) for part in parts), strict=True):
        r, log_w, k, v, kappa, a = (part.transpose(0, 1)[None] for part in example)
        theirs.append(naive(r * width**0.5, k, v, -kappa, kappa * a, log_w)[0][0].transpose(0, 1))
    ours, _ = fused(WKV)(parts, Layout.packed(LENGTHS, CPU), None)
    assert_agree(ours, torch.cat(theirs), *parts)


def test_the_fused_convolution_agrees_with_conv1d():
    x = torch.randn(LENGTHS.sum(), 67, requires_grad=True)
    weights = torch.randn(3, 20, 67, requires_grad=True)
    ours = convolve(torch.nn.Identity(), x, weights, Context(Layout.packed(LENGTHS, CPU)))
    padded = [F.pad(example.T, (19, 0)) for example in x.split(LENGTHS.tolist())]
    theirs = [
        torch.cat([F.conv1d(one, by_lag.flip(0).T[:, None], groups=67).T for one in padded])
        for by_lag in weights
    ]
    assert ours.grad_fn.name() == "_StagesBackward"
    assert_agree(ours, torch.stack(theirs), x, weights)


def test_the_kernels_give_the_same_bits_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("outrange.models.ops.cpu.launching.MIN_WORK_FOR_THREAD", 1)
    scan, wkv, layout = scan_parts(70), wkv_parts(9), Layout.packed(LENGTHS, CPU)
    found = []
    for threads in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        y = fused(SELECTIVE_SCAN)(*scan, layout, None)[0], fused(WKV)(wkv, layout, None)[0]
        found.append([*y, *torch.autograd.grad(sum(x.square().sum() for x in y), scan + wkv)])
    assert all(map(torch.equal, *found))


def test_a_kernel_refuses_a_layout_that_would_take_it_out_of_bounds():
    with pytest.raises(ValueError, match="137 tokens, and a layout of 200"):
        fused(WKV)(wkv_parts(4), Layout.rectangle(2, 100), None)


def test_only_a_running_kernel_imports_numba():
    script = (
        "import sys, outrange\n"
        "from helpers import small_setup\n"
        "outrange.show('mamba'), small_setup('rwkv').new_model(0)\n"
        "small_setup(options={'mixer': 'gru'}).new_model(0).logits_of([1, 2])\n"
        "sys.exit('numba' in sys.modules)"
    )
    here = USER_CODE.parent
    assert subprocess.run([sys.executable, "-c", script], cwd=here, check=False).returncode == 0
