"""The looped Transformer: what it computes, and what it is told."""

import pytest
import torch

import outrange
from helpers import SMALL_TRANSFORMER, shaken, small_setup, small_study
from outrange.models.base import count_parameters

TOKENS = [3, 1, 4, 1, 5, 9, 2]


def looped(**options):
    return shaken(small_setup("looped", {**SMALL_TRANSFORMER, **options}).new_model(0)).eval()


def torchs_layer(block):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, 0.0, "gelu", norm_first=True)
    layer.self_attn.in_proj_weight = block.mixer.project.weight
    layer.self_attn.in_proj_bias = block.mixer.project.bias
    layer.self_attn.out_proj = block.mixer.output
    layer.linear1, layer.linear2 = block.ffn.layers[0], block.ffn.layers[-1]
    layer.norm1, layer.norm2 = block.mixer_norm, block.ffn_norm
    return layer


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 4), ({"loops": 1}, 1), ({"loops": "prompt"}, 5), ({"input_injection": False}, 4)],
)
def test_it_agrees_with_a_loop_over_torchs_layers(options, count):
    model = looped(layers=2, **options)
    x, h = model.embedding(torch.tensor(TOKENS)), 0
    mask = torch.nn.Transformer.generate_square_subsequent_mask(len(TOKENS))
    for loop in range(count):
        h = h + x * (options.get("input_injection", True) or loop == 0)
        for block in model.blocks:
            h = torchs_layer(block)(h, mask)
        h = model.norm(h)
    torch.testing.assert_close(model.logits_of(TOKENS, prompt_end=5), model.head(h))


def test_loops_add_no_weights():
    plain = small_setup("transformer").new_model(0)
    assert count_parameters(looped(loops=9)) == count_parameters(plain)


def test_the_answers_length_does_not_change_the_loops():
    model = looped(loops="prompt", mixer="rwkv")
    torch.testing.assert_close(model.logits_of(TOKENS, 4)[:5], model.logits_of(TOKENS[:5], 4))


@pytest.mark.parametrize("loops", [0, 2000, "length"])
def test_other_counts_are_refused(loops):
    with pytest.raises(outrange.InputError, match="loops cannot hold"):
        looped(loops=loops)


@pytest.mark.parametrize("task", ["copy", "word-problem"])
def test_what_it_is_told_stands_beside_its_verdict(task, tmp_path, no_figures):
    models = [{"name": "looped", **SMALL_TRANSFORMER, "loops": loops} for loops in (2, "prompt")]
    tasks = [{"name": task, "train_lengths": [2, 6], "test_lengths": [[7, 9]]}]
    study = small_study(tasks=tasks, models=models, train={"steps": 2, "batch_size": 4})
    fixed, by_prompt = outrange.run_study(study, tmp_path).summary.groups
    assert fixed.built_in == ""
    assert "told how long the prompt is" in by_prompt.built_in
    assert by_prompt.state_size == fixed.state_size // 2 * fixed.state_length
