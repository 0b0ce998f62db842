"""Each option of a model changes what it computes."""

import itertools

import pytest
import torch
from small_mixers import POSITIONS

from helpers import EXAMPLES, USER_CODE, shaken, small_setup
from outrange import InputError, TokenBatch

STICK_BREAKING = f"{EXAMPLES}/stick_breaking.py:StickBreaking"
SHARED = {"width": 32, "layers": 2, "embedding_scale": 0.1}
CHANGES = {
    "transformer": {
        **SHARED,
        "heads": 4,
        "ffn_width": 8,
        "activation": "relu",
        "dropout": 0.2,
        "max_positions": 50,
        "random_offset": True,
        "randomized_positions": True,
        "short_convolution": 3,
        "final_norm": False,
        "prompt_convolution": True,
        "mixer": f"{USER_CODE}:RunningMean",
    },
    "fanformer": {"fan_share": 0.125, "fan_activation": "identity"},
    "tfkan": {"construction": "A", "window": 5, "time_width": 3, "intervals": 3, "degree": 3},
    "mamba": {**SHARED, "inner_width": 8, "state_size": 4, "convolution_size": 1},
    "rwkv": {**SHARED, "head_width": 4, "ffn_width": 8},
    "lstm": {**SHARED, "hidden_width": 8},
}


def logits(model, **options):
    setup = small_setup(model, options)
    torch.manual_seed(0)
    batch, _ = TokenBatch.collate(setup.task.sample("id", 4, 0), torch.device("cpu"))
    return shaken(setup.new_model(0))(batch)


@pytest.mark.parametrize(("model", "key"), [(m, key) for m in CHANGES for key in CHANGES[m]])
def test_each_option_has_an_effect(model, key):
    base = {"position": "learned"} if model == "transformer" else {}
    assert torch.equal(logits(model, **base), logits(model, **base))
    changed = logits(model, **base, **{key: CHANGES[model][key]})
    assert not torch.allclose(logits(model, **base), changed)


def test_position_schemes_differ():
    outputs = [logits("transformer", position=name) for name in POSITIONS]
    assert not any(torch.allclose(*pair) for pair in itertools.combinations(outputs, 2))


def test_a_mixer_gets_its_options():
    own = {"mixer": STICK_BREAKING}
    changed = logits("transformer", **own, mixer_options={"heads": 1})
    assert not torch.allclose(logits("transformer", **own), changed)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("transformer", {"position": "none", "randomized_positions": True}, "no positions"),
        ("transformer", {"position": "alibi", "mixer": STICK_BREAKING}, "inside attention"),
        ("transformer", {"mixer_options": {"heads": 2}}, "has no options"),
        ("transformer", {"embedding": "frozen"}, "Did you mean 'frozen-random'"),
        ("tfkan", {"construction": "A", "window": 8}, "has no window"),
        ("rwkv", {"head_width": 6}, "does not divide"),
        ("mamba", {"width": 16_384, "layers": 256}, "past the limit"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        small_setup(model, options)
