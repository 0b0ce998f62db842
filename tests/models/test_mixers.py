"""What a mixer gets, whether it is built in or a user's: its arguments, a pattern and a cache."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from small_mixers import own
from torch import nn

import outrange
from helpers import shaken, small_setup
from outrange import InputError
from outrange.core.examples import Vocabulary
from outrange.engine.objectives.tokens import decode
from outrange.models.mixers.attention import Attention
from outrange.models.transformer import Transformer, TransformerOptions

CPU = torch.device("cpu")
TOKENS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]


def build(kind=Transformer, **options):
    options = TransformerOptions.parse({"width": 16, "layers": 2, "ffn_width": 8, **options})
    return shaken(kind(options, Vocabulary(tuple("0123456789")))).eval()


def told(model):
    return [block.mixer.layer.told for block in model.blocks]


@torch.no_grad()
def assert_decodes_as_forward(model):
    """The second example falls off, as a finished one does."""
    tokens, cache = torch.tensor([TOKENS, TOKENS[::-1]]), model.new_cache(len(TOKENS))
    steps = [model.extend(tokens[:, :4], cache)[0], model.extend(tokens[:, 4:5], cache)[0]]
    cache.keep_first(1)
    steps += [model.extend(token, cache)[0] for token in tokens[:1, 5:].split(1, dim=1)]
    torch.testing.assert_close(torch.stack(steps), model.logits_of(TOKENS)[3:])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("FlaStyle", {}, [(16, 2, 0), (16, 2, 1)]),
        ("FlaStyle", {"heads": 4}, [(16, 4, 0), (16, 4, 1)]),
        ("FlaStyle", {"heads": 4, "mixer_options": {"num_heads": 8}}, [(16, 8, 0), (16, 8, 1)]),
        ("FlaStyle", {"mixer_options": {"hidden_size": 16, "mode": "x"}}, [(16, 2, 0), (16, 2, 1)]),
        ("DerivedFromFlaStyle", {"heads": 8}, [(16, 8, 0), (16, 8, 1)]),
        ("NeedsHeads", {}, [(16, 4)] * 2),
        ("AnyFirstName", {}, [(16, 5)] * 2),
        ("ShortFirstName", {}, [(16, 5)] * 2),
        ("KernelFirst", {}, [(3, 16)] * 2),
        ("OddNames", {"mixer_arguments": {"width": "w", "heads": "h"}}, [(4, 16)] * 2),
        ("WithOptions", {"mixer_options": {"gain": 3}}, [(16, 3.0)] * 2),
    ],
)
def test_a_layer_is_given_what_its_constructor_names(name, options, expected):
    model = build(mixer=own(name), **options)
    assert told(model) == expected
    assert model.logits_of(TOKENS).shape == (len(TOKENS), 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixer": own("FlaStyle"), "mixer_options": {"num_head": 8}}, "Did you mean 'num_heads'"),
        ({"mixer": own("FlaStyle"), "mixer_options": {"hidden_size": 8}}, "take the width, 16"),
        ({"mixer": own("OddNames")}, "mixer_arguments"),
        ({"mixer": own("WithOptions"), "mixer_options": {"gain": -1}}, "gain cannot hold -1"),
        ({"mixer": "atention"}, "Did you mean 'attention'"),
        ({"mixer": []}, "empty list"),
        ({"mixer": ["attention"] * 3}, "3 mixers for 2 layers"),
        ({"mixer": ["attention", own("FlaStyle")], "mixer_options": {"mode": "x"}}, "one table"),
    ],
)
def test_what_cannot_reach_a_mixer_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(**options)


def test_arguments_name_a_run_only_where_they_change_it():
    def named(**options):
        values = TransformerOptions.parse({"mixer": own("DefaultHeads"), **options})
        return "mixer_arguments" in values.values_in_run_name()

    assert [named(), named(heads=2), named(heads=4)] == [False, False, True]


def test_a_stored_run_that_lacks_mixer_arguments_keeps_its_layers_default(case, no_figures):
    """Runs stored before the option existed say `heads = 1`, and their layer had its own 4."""
    case(13)
    overrides = {"train.steps": 2, "eval.examples": 8}
    study = Path("study.toml")
    study.write_text(study.read_text().replace("grid.models.heads = [1, 8]", ""))
    outrange.run_study(study, "out", overrides=overrides)
    (run,) = Path("out/runs").iterdir()
    expected, config = outrange.load(run).logits("3143143"), run / "config.json"
    stored = json.loads(config.read_text())
    stored["model"]["options"]["heads"] = 1
    del stored["model"]["options"]["mixer_arguments"]
    config.write_text(json.dumps(stored))
    assert torch.equal(outrange.load(run, trust_code=True).logits("3143143"), expected)


def test_a_list_of_mixers_repeats_over_the_layers_each_with_its_options():
    model = build(
        layers=5,
        mixer=[own("FlaStyle"), own("WithOptions"), "attention"],
        mixer_options=[{"num_heads": 8}, {"gain": 2}, {}],
    )
    attention = model.blocks.pop(2)
    assert isinstance(attention.mixer, Attention)
    assert told(model) == [(16, 8, 0), (16, 2.0), (16, 8, 3), (16, 2.0)]
    assert model.options.position == "rope"
    assert build(mixer=[own("FlaStyle")] * 2).options.position == "none"


def test_a_mixers_name_is_a_models_name():
    setup = small_setup("attention", {"width": 16})
    assert pickle.loads(pickle.dumps(setup.model_part.options)) == setup.model_part.options
    assert isinstance(setup.new_model(0).blocks[0].mixer, Attention)


def test_a_layer_with_a_decode_step_is_cached_and_one_without_is_not():
    assert_decodes_as_forward(build(mixer=[own("Gru"), "attention"], position="alibi"))
    assert build(mixer=own("Gru")).caches
    assert not build(mixer=[own("Gru"), own("FlaStyle")]).caches


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("transformer", {"position": "forgetting", "short_convolution": 3}),
        ("transformer", {"mixer": own("Gru")}),
        *((name, {}) for name in ("transformer", "tfkan", "mamba", "rwkv", "lstm")),
    ],
)
def test_looped_blocks_decode_as_they_train(name, options):
    model = shaken(small_setup(name, options).new_model(0)).eval()
    model.blocks = nn.ModuleList([*model.blocks] * 3)
    assert_decodes_as_forward(model)


def test_a_subclass_with_its_own_forward_is_not_cut_short():
    class Flipped(Transformer):
        def forward(self, batch):
            return -super().forward(batch)

    model, example = build(Flipped), small_setup(task_name="periodic").task.solve("3143143")
    batch, _ = outrange.TokenBatch.collate([example], CPU)
    expected = model(batch)[0, len(example.prompt) - 1]
    assert torch.equal(model.logits_at(batch, torch.tensor([len(example.prompt) - 1]))[0], expected)
    with torch.no_grad():
        assert decode(model, [example], CPU)[0].tokens[0] == expected.argmax()


@pytest.mark.parametrize("chunk", [3, 48, 64])
def test_a_layer_that_needs_whole_chunks_is_padded(chunk):
    chunked, plain = (build(mixer=own("Chunked"), mixer_options={"chunk": n}) for n in (chunk, 1))
    plain.load_state_dict(chunked.state_dict())
    for tokens in TOKENS, TOKENS * 7:
        torch.testing.assert_close(chunked.logits_of(tokens), plain.logits_of(tokens))


def test_padding_hides_no_other_fault():
    with pytest.raises(RuntimeError, match=r"size of tensor a \(11\)"):
        build(mixer=own("AtMostEight")).logits_of(TOKENS)


def scores(cli, *settings):
    """Each model's, by split."""
    changes = [part for setting in ("eval.examples=8", *settings) for part in ("--set", setting)]
    code, output, errors = cli("run", "study.toml", "--out", "out", "--json", *changes)
    assert code == 0, errors
    return [group["splits"] for group in json.loads(output)["groups"]]


def test_a_looped_model_scores_alike_with_and_without_its_cache(case, cli, no_figures):
    case(7)
    cached, uncached = scores(cli, "train.steps=30")
    assert cached == uncached


def test_a_layer_that_needs_a_multiple_of_64_runs(case, cli, no_figures):
    case(11)
    (found,) = scores(cli, "train.steps=2")
    assert 0 < found["extrapolation"]["generated_accuracy"] < 1


def test_the_width_goes_to_hidden_size(case, cli, no_figures):
    case(12)
    given = "models.mixer_options={hidden_size=32, mode='chunk'}"
    assert scores(cli, "train.steps=2") == scores(cli, "train.steps=2", given)


def test_heads_are_passed_on(case, cli, no_figures):
    case(13)
    one, eight = scores(cli, "train.steps=2")
    assert one != eight
