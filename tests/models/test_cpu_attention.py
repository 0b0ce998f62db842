"""The fused CPU forms of attention, held to the plain ones."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from helpers import small_setup
from outrange.models.layout import Layout
from outrange.models.ops.attention import ATTENTION, Inputs, on_cpu
from outrange.models.ops.cpu.attention import attend_newest
from outrange.models.ops.stick_breaking import STICK_BREAKING
from outrange.models.positions import Rope

CPU = torch.device("cpu")


def with_gradient(output, leaf):
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, leaf, upstream)


@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=5),
    st.sampled_from([2, 6, 16, 24, 48]),
    st.booleans(),
    st.sampled_from([0.3, 3]),
    st.none() | st.integers(1, 40),
)
def test_attention_agrees_with_the_reference(lengths, width, has_rope, size, window):
    layout = Layout.packed(np.array(lengths), CPU)
    qkv = (size * torch.randn(sum(lengths), 3, 3, width)).requires_grad_()
    rotation = Rope(width).rotation(layout.times(0, CPU)) if has_rope else None
    inputs = Inputs(qkv, layout, rotation, window=window)
    found, expected = (with_gradient(form(inputs), qkv) for form in (on_cpu, ATTENTION.reference))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5 * size**2)


@pytest.mark.parametrize(("width", "size"), [(6, 0.3), (16, 1), (24, 5)])
def test_stick_breaking_and_what_it_leaves_agree_with_the_reference(width, size):
    layout = Layout.packed(np.array([1, 37, 16, 2, 17]), CPU)
    qkv = (size * torch.randn(73, 3, 3, width)).requires_grad_()

    def both(form):
        mixed, left = form(Inputs(qkv, layout))
        return with_gradient(torch.cat([mixed, left[..., None]], -1), qkv)

    found, expected = both(STICK_BREAKING.on("portable", x=qkv)), both(STICK_BREAKING.reference)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5 * size**2)


def test_no_gradient_reaches_a_later_token_and_no_nan_another_example():
    qkv = torch.randn(42, 3, 2, 16)
    qkv[:21] = torch.nan
    mixed = on_cpu(Inputs(qkv.requires_grad_(), Layout.rectangle(2, 21)))
    assert mixed[:21].isnan().all()
    (gradient,) = torch.autograd.grad(mixed[26].sum(), qkv)
    assert (gradient[21:].flatten(1).abs().sum(1) > 0).tolist() == [True] * 6 + [False] * 15


def test_dropout_drops_weights_independently_and_its_gradient_follows_the_same_mask():
    time, heads, share = 48, 40, 0.3
    qkv = torch.randn(2 * time, 3, heads, time)
    inputs = Inputs(qkv.requires_grad_(), Layout.rectangle(2, time), dropout=share)
    showing = qkv.detach().clone()
    showing[:, 2] = torch.eye(time).repeat(2, 1)[:, None]  # each output is then a row of weights

    def masks(seed):
        torch.manual_seed(seed)
        shown = on_cpu(Inputs(showing, inputs.layout, dropout=share))
        return shown.view(2, time, heads, time).transpose(1, 2) > 0

    kept, seen = masks(0), torch.ones(time, time).tril().bool()
    shifted = [kept.roll(1, dim) for dim in range(4)] + [kept.roll(16, 2), masks(1)]
    inner = seen & seen.roll(1, 0) & seen.roll(1, 1) & seen.roll(16, 0)
    draws = torch.stack([mask[..., inner].flatten().float() for mask in [kept, *shifted]])
    assert draws.mean(1) == pytest.approx(1 - share, abs=0.01)
    assert draws.corrcoef()[0, 1:].abs().max() < 0.02

    q, k, v = qkv.view(2, time, 3, heads, time).permute(2, 0, 3, 1, 4)
    weights = (q @ k.mT / time**0.5).masked_fill(~seen, -torch.inf).softmax(-1)
    expected = ((weights * kept / (1 - share)) @ v).transpose(1, 2).flatten(0, 1)
    torch.manual_seed(0)
    found = with_gradient(on_cpu(inputs), qkv)
    torch.testing.assert_close(found, with_gradient(expected, qkv), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("time", [1, 16, 37])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_decoding_step_reads_only_what_the_cache_has_filled(time, dtype):
    q = torch.randn(3, 2, 1, 32).to(dtype)
    k, v = torch.randn(2, 3, 2, 50, 32).to(dtype)[..., :time, :]
    expected = F.scaled_dot_product_attention(q.float(), k.float(), v.float()).transpose(1, 2)
    torch.testing.assert_close(attend_newest(q, k, v), expected.to(dtype))


def test_torch_func_sees_through_a_transformer():
    model, tokens = small_setup().new_model(0).eval(), [1, 2, 3, 4]

    def output(rows):
        hook = model.embedding.register_forward_hook(lambda *_: rows)
        logits = model.logits_of(tokens)
        hook.remove()
        return logits.square().sum()

    rows = torch.randn(4, 16, requires_grad=True)
    (expected,) = torch.autograd.grad(output(rows), rows)
    torch.testing.assert_close(torch.func.grad(output)(rows), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("tokens", "width"), [(1, 32), (40, 16)])
def test_a_rotation_of_another_shape_is_refused(tokens, width):
    rotation = Rope(width).rotation(torch.arange(tokens))
    with pytest.raises(ValueError, match="does not fit 40 tokens with heads of width 32"):
        on_cpu(Inputs(torch.randn(40, 3, 1, 32), Layout.rectangle(1, 40), rotation))


def test_a_transformer_that_was_cast_to_bf16_runs():
    model = small_setup().new_model(0).eval()
    expected = model.logits_of([1, 2, 3])
    found = model.bfloat16().logits_of([1, 2, 3])
    torch.testing.assert_close(found, expected.bfloat16(), rtol=0.05, atol=0.05)
