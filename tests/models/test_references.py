"""With shared random weights, values and gradients agree with independent implementations."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from scipy.interpolate import BSpline
from transformers.models.bloom.modeling_bloom import build_alibi_tensor
from transformers.models.llama import modeling_llama
from transformers.models.t5.modeling_t5 import T5Attention

from helpers import EXAMPLES, shaken, small_setup
from outrange.models import positions as score_biases
from outrange.models.context import Context
from outrange.models.layout import Layout
from outrange.models.mixers.attention import Attention
from outrange.models.ops.selective_scan import SELECTIVE_SCAN
from outrange.models.positions import Rope
from outrange.models.tfkan import KanLayer, spline_basis
from outrange.usercode import load_reference


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_agree(ours, theirs, *inputs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    weights = torch.randn_like(ours)
    gradients = [torch.autograd.grad((y * weights).sum(), inputs) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


def on_rows(layer, x, **context):
    return layer(x.flatten(0, 1), Context(Layout.rectangle(*x.shape[:2]), **context)).view_as(x)


def model_on_rows(model, x):
    layout, lengths = Layout.rectangle(*x.shape[:2]), torch.full((len(x),), x.shape[1])
    return layout.restore(model.logits(x.flatten(0, 1), Context(layout), lengths))


def test_mamba_agrees_with_transformers():
    ours = shaken(small_setup("mamba", {"layers": 2}).new_model(0))
    config = transformers.MambaConfig(
        vocab_size=12, hidden_size=16, num_hidden_layers=2, tie_word_embeddings=False
    )
    weights = {"backbone.norm_f.weight": ours.norm.weight, "lm_head.weight": ours.head.weight}
    for layer, (norm, mixer) in enumerate(zip(ours.norms, ours.mixers, strict=True)):
        named = {
            "norm.weight": norm.weight,
            "mixer.in_proj.weight": mixer.project.weight,
            "mixer.conv1d.weight": mixer.convolution.weight.flip(0).T[:, None],
            "mixer.conv1d.bias": mixer.convolution_bias,
            "mixer.x_proj.weight": mixer.select.weight,
            "mixer.dt_proj.weight": mixer.step.weight,
            "mixer.dt_proj.bias": mixer.step.bias,
            "mixer.A_log": mixer.log_rates.T,
            "mixer.D": mixer.skip,
            "mixer.out_proj.weight": mixer.output.weight,
        }
        weights |= {f"backbone.layers.{layer}.{name}": value for name, value in named.items()}
    x = torch.randn(3, 11, 16, requires_grad=True)
    theirs = torch.func.functional_call(
        transformers.MambaForCausalLM(config), weights, (), {"inputs_embeds": x, "use_cache": False}
    )
    assert_agree(model_on_rows(ours, x), theirs.logits, x, *ours.mixers.parameters())


def test_the_scans_backward_pass_agrees_with_finite_differences():
    layout = Layout.packed(np.array([2, 4, 4, 1]), torch.device("cpu"))
    shapes = [(11, 3), (11, 3), (11, 2), (11, 2), (2, 3)]
    parts = [torch.rand(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    scan = SELECTIVE_SCAN.portable
    assert torch.autograd.gradcheck(lambda *given: scan(*given, layout, None)[0], parts)


def test_mamba_starts_as_its_authors_have_it():
    mixer = small_setup("mamba", {"width": 256}).new_model(0).mixers[0]
    steps = F.softplus(mixer.step.bias)
    assert 0.001 <= steps.min() < 0.0012
    assert 0.08 < steps.max() <= 0.1
    torch.testing.assert_close(mixer.log_rates.exp()[:, 7], torch.arange(1.0, 17))


def test_rope_agrees_with_llama():
    config = transformers.LlamaConfig(
        hidden_size=16, num_attention_heads=2, attention_bias=True, attn_implementation="eager"
    )
    ours, x = Attention(16, 2, 0.0), torch.randn(3, 9, 16, requires_grad=True)
    # Llama pairs channel m of a head with m + 4, and we pair 2m with 2m + 1.
    order = torch.arange(16).view(2, 4, 2).mT.flatten()
    weights = {}
    for kind in "weight", "bias":
        q, k, v = getattr(ours.project, kind).chunk(3)
        parts = {"q": q[order], "k": k[order], "v": v, "o": getattr(ours.output, kind)}
        weights |= {f"{name}_proj.{kind}": part for name, part in parts.items()}
    turns = modeling_llama.LlamaRotaryEmbedding(config)(x, torch.arange(9)[None])
    mask = torch.nn.Transformer.generate_square_subsequent_mask(9)
    llama = modeling_llama.LlamaAttention(config, 0)
    theirs, _ = torch.func.functional_call(llama, weights, (x, turns, mask))
    rotation = Rope(8).rotation(torch.arange(9).repeat(3))
    assert_agree(on_rows(ours, x, rotation=rotation), theirs, x, *ours.parameters())


def scipy_basis(x, intervals, degree, derivative=0):
    knots = -1 + 2 * (np.arange(intervals + 2 * degree + 1) - degree) / intervals
    splines = [
        BSpline.basis_element(knots[m : m + degree + 2], extrapolate=False)
        for m in range(intervals + degree)
    ]
    return np.nan_to_num(np.stack([spline(x, derivative) for spline in splines], axis=-1))


@pytest.mark.parametrize(("intervals", "degree"), [(2, 1), (5, 1), (5, 3), (50, 3)])
def test_the_spline_basis_agrees_with_scipy(intervals, degree):
    x = (2 * torch.randn(200, dtype=torch.double)).requires_grad_()
    ours, weights = spline_basis(x, intervals, degree).T, torch.randn(200, intervals + degree)
    values, slopes = (scipy_basis(x.detach().numpy(), intervals, degree, n) for n in (0, 1))
    np.testing.assert_allclose(ours.detach(), values, atol=1e-9)
    (gradient,) = torch.autograd.grad((ours * weights).sum(), x)
    np.testing.assert_allclose(gradient, (slopes * weights.numpy()).sum(1), atol=1e-9)


@torch.no_grad()
def test_a_kan_layer_sums_its_edges():
    layer, x = shaken(KanLayer(3, 2, 5, 3)), torch.randn(4, 3)
    basis = torch.tensor(scipy_basis(x.numpy(), 5, 3)).float()
    splines = torch.einsum("oi,omi,nim->no", layer.scale[:, 0], layer.coefficients, basis)
    torch.testing.assert_close(layer(x.T).T, F.silu(x) @ layer.base.T + splines)
    assert sum(parameter.numel() for parameter in layer.parameters()) == 3 * 2 * (5 + 3 + 2)


@pytest.mark.parametrize("size", [2, 4, 5])
def test_tfkan_agrees_with_a_transform_of_each_window(size):
    layer = shaken(small_setup("tfkan", {"window": size}).new_model(0)).blocks[0].ffn
    x, outputs = torch.randn(2, 7, 16, requires_grad=True), []
    for time in range(7):
        window = F.pad(x, (0, 0, size - 1, 0))[:, time : time + size]
        spectrum = torch.fft.rfft(window, dim=1, norm="ortho")
        mapped = (layer.frequency(z.movedim(-1, 0)) for z in (spectrum.real, spectrum.imag))
        parts = (F.softshrink(z.movedim(0, -1), 0.001) for z in mapped)
        filtered = torch.fft.irfft(torch.complex(*parts), size, dim=1, norm="ortho")
        outputs.append(filtered[:, -1] + layer.time(window.movedim(1, 0))[0])
    assert_agree(on_rows(layer, x), torch.stack(outputs, dim=1), *layer.parameters())


@torch.no_grad()
def test_fan_features_agree_with_numpy():
    fan = small_setup("fanformer", {"fan_activation": "identity"}).new_model(0).blocks[0].mixer
    x = torch.randn(5, 16)
    linear = x.numpy() @ fan.project.weight.numpy().T + fan.project.bias.numpy()
    expected = np.hstack([np.cos(linear[:, :4]), np.sin(linear[:, :4]), linear[:, 4:]])
    np.testing.assert_allclose(fan.features(x), expected, atol=1e-6)


@pytest.mark.parametrize("heads", [1, 4, 6])
def test_alibi_agrees_with_bloom(heads):
    by_key = build_alibi_tensor(torch.ones(1, 9), heads, torch.float32)[:, 0]
    ours = score_biases.Alibi(heads, False)(torch.arange(9)[None, :, None], 1)[0, :, 0]
    torch.testing.assert_close(ours, by_key - by_key[:, -1:])


def test_the_t5_bias_agrees_with_t5():
    bias, distances = score_biases.T5Bias(2, False), torch.arange(300).flip(0)
    buckets = T5Attention._relative_position_bucket(-distances, bidirectional=False)
    ours = bias(torch.arange(300)[None, :, None], 1)[0, :, 0]
    torch.testing.assert_close(ours, bias.table(buckets).T)


@torch.no_grad()
@pytest.mark.parametrize("name", ["fire", "forgetting"])
def test_learned_biases_agree_with_attention_by_hand(name):
    attention = small_setup(options={"position": name, "heads": 1}).new_model(0).blocks[0].mixer
    bias, x = attention.bias, torch.randn(6, 16)
    q, k, v = attention.project(x).chunk(3, dim=-1)
    scores = torch.full((6, 6), -torch.inf)
    for i, j in torch.tril_indices(6, 6).T.tolist():
        if name == "fire":
            added = bias.network(torch.tensor([math.log(1 + 0.1 * (i - j)) / math.log(52.2)]))
        else:
            added = bias.gate(x[j + 1 : i + 1]).sigmoid().log()
        scores[i, j] = q[i] @ k[j] / 4 + added.sum()
    ours = on_rows(attention, x[None], positions=torch.arange(6))[0]
    torch.testing.assert_close(ours, attention.output(scores.softmax(-1) @ v))


@torch.no_grad()
def test_the_stick_breaking_example_agrees_with_its_definition():
    layer = load_reference(f"{EXAMPLES}/stick_breaking.py:StickBreaking")(4, heads=1)
    x, weights = torch.randn(6, 4), torch.zeros(6, 6)
    q, k, v = layer.project(x).chunk(3, dim=-1)
    shares = (q @ k.T / 2).sigmoid()
    for i, j in torch.tril_indices(6, 6, -1).T.tolist():
        weights[i, j] = shares[i, j] * (1 - shares[i, j + 1 : i]).prod()
    torch.testing.assert_close(layer(x[None])[0], layer.output(weights @ v))
