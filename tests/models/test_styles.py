"""The OPT and GPT-2 settings of the Transformer, against transformers' own models."""

import pytest
import torch
import transformers

from helpers import shaken, small_setup
from outrange import InputError, TokenBatch
from outrange.engine.optimizers import new_optimizer

SIZE = {"width": 16, "layers": 2, "heads": 2, "ffn_width": 24, "max_positions": 40}
CPU = torch.device("cpu")


def named(prefix, layer, transposed=False):
    weight = layer.weight.T if transposed else layer.weight
    return {f"{prefix}.weight": weight, f"{prefix}.bias": layer.bias}


def as_opt(ours):
    config = transformers.OPTConfig(
        vocab_size=12,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        ffn_dim=24,
        max_position_embeddings=40,
        pad_token_id=None,
        attn_implementation="eager",
    )
    weights = {
        "embed_tokens.weight": ours.embedding.weight,
        # OPT looks position t up in row t + 2.
        "embed_positions.weight": torch.cat([torch.zeros(2, 16), ours.positions.table.weight]),
        **named("final_layer_norm", ours.norm),
    }
    for number, block in enumerate(ours.blocks):
        layers = {
            "self_attn_layer_norm": block.mixer_norm,
            "self_attn.out_proj": block.mixer.output,
            "final_layer_norm": block.ffn_norm,
            "fc1": block.ffn.layers[0],
            "fc2": block.ffn.layers[-1],
        }
        for name, layer in layers.items():
            weights |= named(f"layers.{number}.{name}", layer)
        for kind, whole in block.mixer.project.named_parameters():
            for letter, part in zip("qkv", whole.chunk(3), strict=True):
                weights[f"layers.{number}.self_attn.{letter}_proj.{kind}"] = part
    return transformers.OPTForCausalLM(config), {
        f"model.decoder.{k}": v for k, v in weights.items()
    }


def as_gpt2(ours):
    config = transformers.GPT2Config(
        vocab_size=12,
        n_embd=16,
        n_layer=2,
        n_head=2,
        n_inner=24,
        n_positions=40,
        bos_token_id=0,
        eos_token_id=0,
        attn_implementation="eager",
    )
    weights = {
        "wte.weight": ours.embedding.weight,
        "wpe.weight": ours.positions.table.weight,
        **named("ln_f", ours.norm),
    }
    for number, block in enumerate(ours.blocks):
        layers = {
            "ln_1": block.mixer_norm,
            "attn.c_attn": block.mixer.project,
            "attn.c_proj": block.mixer.output,
            "ln_2": block.ffn_norm,
            "mlp.c_fc": block.ffn.layers[0],
            "mlp.c_proj": block.ffn.layers[-1],
        }
        for name, layer in layers.items():
            weights |= named(f"h.{number}.{name}", layer, transposed="." in name)
    return transformers.GPT2LMHeadModel(config), {f"transformer.{k}": v for k, v in weights.items()}


STYLES = pytest.mark.parametrize(("style", "convert"), [("opt", as_opt), ("gpt2", as_gpt2)])


@STYLES
def test_values_gradients_and_attention_agree_with_transformers(style, convert):
    torch.manual_seed(0)
    setup = small_setup(options={**SIZE, "style": style})
    ours = shaken(setup.new_model(0)).eval()
    theirs, weights = convert(ours)
    assert weights.keys() == dict(theirs.named_parameters()).keys()
    batch, _ = TokenBatch.collate(setup.task.sample("val", 1, 0), CPU)
    expected = torch.func.functional_call(
        theirs.eval(), weights, (batch.tokens,), {"output_attentions": True}
    )
    logits = ours(batch)
    torch.testing.assert_close(logits, expected.logits)
    torch.testing.assert_close(ours.probes(batch)["attention"], torch.stack(expected.attentions, 1))
    probe, parameters = torch.randn_like(logits), list(ours.parameters())
    gradients = [torch.autograd.grad(y, parameters, probe) for y in (logits, expected.logits)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@STYLES
def test_weights_start_as_in_transformers(style, convert):
    torch.manual_seed(0)
    theirs, weights = convert(small_setup(options={**SIZE, "style": style}).new_model(0))
    for name, expected in theirs.named_parameters():
        assert weights[name].norm().item() == pytest.approx(expected.norm().item(), rel=0.2), name


@pytest.mark.parametrize(
    ("style", "places"), [("plain", (0.1, 0.1)), ("gpt2", (0.1, 0)), ("opt", (0, 0))]
)
def test_dropout_stands_where_the_style_has_it(style, places):
    (block,) = small_setup(options={"style": style, "dropout": 0.1}).new_model(0).blocks
    assert (block.mixer.dropout, block.ffn.layers[2].p, block.drop.p) == (*places, 0.1)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_decay_on_matrices_shrinks_what_transformers_trainer_does(optimizer):
    train = {"optimizer": optimizer, "weight_decay": 1.0, "weight_decay_on": "matrices"}
    setup = small_setup(options={**SIZE, "style": "gpt2"}, train=train)
    ours = shaken(setup.new_model(0))
    theirs, weights = as_gpt2(ours)
    before = {name: weight.clone() for name, weight in weights.items()}
    for parameter in ours.parameters():
        parameter.grad = torch.zeros_like(parameter)
    new_optimizer(ours, setup.train).step()
    shrunk = {name for name, weight in weights.items() if not torch.equal(weight, before[name])}
    decayed = transformers.Trainer.get_decay_parameter_names(None, theirs)
    assert shrunk == set(decayed) - {"lm_head.weight"}  # a second name for the embedding


def test_a_styles_defaults_give_way_to_what_is_written():
    model = small_setup(options={"style": "opt", "position": "rope", "tied_head": False}).new_model(
        0
    )
    assert (model.options.position, model.options.activation) == ("rope", "relu")
    assert model.head.weight is not model.embedding.weight


def test_the_plain_style_is_in_no_name():
    options = small_setup().model_part.options
    assert not {"style", "tied_head"} & {
        *options.values_in_test_name(),
        *options.values_in_run_name(),
    }
    assert small_setup(options={"tied_head": True}).run_name(0) != small_setup().run_name(0)


def test_a_frozen_head_is_refused():
    with pytest.raises(InputError, match="tied_head = false"):
        small_setup(options={"style": "gpt2", "embedding": "frozen-random"})
