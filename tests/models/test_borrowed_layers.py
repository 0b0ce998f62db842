"""Layers from other code bases are built and called as their authors meant, or are refused."""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from shortcuts import few_examples
from small_mixers import model_of
from torch import nn

import outrange
from helpers import EXAMPLES, shaken, small_study
from outrange import InputError
from outrange.models.mixers.plain import inferences
from outrange.studies.plan import check_study

pytestmark = pytest.mark.usefixtures("no_figures")
CASES = Path(__file__).parents[1] / "cases" / "layers"
X = torch.randn(2, 9, 16, generator=torch.Generator().manual_seed(0))


def mixer_of(kind, **options):
    return model_of(kind, **options).eval().blocks[1].mixer


def output(mixer):
    context = outrange.Context(outrange.Layout.rectangle(2, 9))
    return mixer(X.flatten(0, 1), context).view_as(X)


@pytest.fixture
def run_case(cli, tmp_path, monkeypatch):
    def run(name, *settings):
        monkeypatch.chdir(shutil.copytree(CASES / name, tmp_path / name, dirs_exist_ok=True))
        changes = [part for one in ("train.steps=2", *settings) for part in ("--set", one)]
        code, _, errors = cli("run", "study.toml", "--out", "out", "--workers", "0", *changes)
        return code, " ".join(errors.split())

    return run


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("config-object", "is built as Gated(GatedConfig(d_model=16))"),
        ("open-constructor", "is built as Deep(dim=16)"),
        ("forward-arguments", "is given its input as key and value too"),
    ],
)
def test_it_trains_and_what_was_inferred_is_said_once(name, said, run_case):
    code, errors = run_case(name)
    assert (code, errors.count(said)) == (0, 1), errors


def test_width_before_time_is_refused_with_the_option_that_trains_it(run_case):
    code, errors = run_case("width-before-time")
    assert code == 2
    assert "seems to want batch × width × time" in errors
    assert "tokens" not in errors
    option = re.search(r'mixer_axes = ("[a-z-]+")', errors)[1]
    assert run_case("width-before-time", f"models.mixer_axes={option}")[0] == 0
    (run,) = Path("out/runs").iterdir()
    mixer = outrange.load(run).model.blocks[0].mixer
    torch.testing.assert_close(output(mixer), mixer.layer(X.mT).mT)


class Headed(nn.Linear):
    def __init__(self, dim, num_heads=2):
        super().__init__(dim, dim)


@pytest.mark.parametrize(
    ("options", "variant", "is_said"),
    [
        ({"heads": 8, "mixer_arguments": {"width": "dim"}}, {}, True),
        ({"heads": 8, "mixer_arguments": {"heads": "num_heads"}}, {}, False),
        ({"heads": 8, "mixer_arguments": {}, "mixer_options": {"num_heads": 1}}, {}, False),
        ({"heads": 2, "mixer_arguments": {}}, {}, False),
        ({}, {"dropout": 0.1}, False),
        ({}, {"heads": 8}, True),
    ],
)
def test_heads_that_do_not_reach_a_layer_are_named(options, variant, is_said):
    model = {"name": "transformer", "width": 16, "layers": 1, "mixer": Headed, **options}
    variants = [{"label": "other", "model": variant}] if variant else []
    study, notes = small_study(models=[model], eval={"variants": variants}), []
    check_study(study, "small", None, "cpu", None, False, notes.append)
    assert sum("does not get heads" in note for note in notes) == is_said


def test_the_manuals_study_runs(tmp_path):
    manual = (EXAMPLES.with_name("docs") / "how-to" / "own-model.md").read_text(encoding="utf-8")
    for text, name in re.findall(r"^(# (borrowed\.\w+)\n.*?)^```", manual, re.M | re.S):
        (tmp_path / name).write_text(text, encoding="utf-8")
    sizes = {"train.steps": 2, "train.batch_size": 4, "eval.examples": 4, "eval.curve_points": 1}
    sizes |= {"models.layers": 1, "models.width": 16, "eval.generate": False}
    study, out = tmp_path / "borrowed.toml", tmp_path / "out"
    with few_examples():
        groups = outrange.run_study(study, out, overrides=sizes, workers=0).summary.groups
    (said,) = inferences(outrange.load(out / "runs" / groups[0].runs[0].run).model)
    assert f"`{said}`".replace("16", "64") in manual
    assert groups[1].splits


class Keeps(nn.Module):
    def __init__(self, *kept):
        super().__init__()
        self.kept = kept

    def forward(self, x):
        return x


@dataclasses.dataclass
class Sizes:
    n_embd: int
    n_layers: int
    n_head: int = 8


@dataclasses.dataclass
class TwoWidths:
    hidden_dim: int = 7
    dim: int = 512
    heads: int = 1


class Annotated(Keeps):
    def __init__(self, sizes: "Sizes | None", layer_idx):
        super().__init__(sizes, layer_idx)


class Ambiguous(Keeps):
    config_class = TwoWidths

    def __init__(self, config):
        super().__init__(config)


class Bare(Keeps):
    def __init__(self, cfg):
        super().__init__(cfg.n_embd, cfg["n_head"], cfg.bias, getattr(cfg, "rank", 3))
        self.cfg = cfg

    def forward(self, x):
        return x * self.cfg.gain


class ReadsTwoWidths(Keeps):
    def __init__(self, args):
        super().__init__(args.dim, args.hidden_dim)


class OptionalConfig(Keeps):
    def __init__(self, config: Sizes | None = None, d_model=4):
        super().__init__(config, d_model)


class Unplaced(Keeps):
    def __init__(self, **kwargs):
        super().__init__(kwargs["breadth"])


@pytest.mark.parametrize(
    ("kind", "options", "kept"),
    [
        (Annotated, {"mixer_options": {"n_layers": 3}}, (Sizes(16, 3, 2), 1)),
        (
            Ambiguous,
            {"mixer_arguments": {"width": "dim", "heads": "heads"}},
            (TwoWidths(7, 16, 2),),
        ),
        (Ambiguous, {"mixer_options": {"hidden_dim": 5}}, (TwoWidths(5, 16, 2),)),
        (Bare, {"mixer_options": {"bias": False, "gain": 2}}, (16, 2, False, 3)),
        (ReadsTwoWidths, {"mixer_options": {"hidden_dim": 5}}, (16, 5)),
        (OptionalConfig, {}, (None, 16)),
        (Unplaced, {"mixer_arguments": {"width": "breadth"}}, (16,)),
    ],
)
def test_a_constructor_gets_what_it_means(kind, options, kept):
    # A class that is named is loaded anew, so its instances equal none of those here.
    assert repr(mixer_of(kind, **options).layer.kept) == repr(kept)


class Attends(nn.Module):
    """Its output starts at zero, which would hide a leak."""

    def __init__(self, width, style):
        super().__init__()
        self.gain, self.style = nn.Parameter(torch.zeros(width)), style

    def forward(self, q, k, v, mask):
        scores = q @ k.mT / 4
        if self.style == "hidden":
            scores = scores.masked_fill(mask, -1e9)
        elif self.style == "seen":
            scores = scores.masked_fill(mask == 0, -1e9)
        elif self.style == "added":
            scores = scores + mask
        elif self.style == "causal anyway":
            return self.gain * (scores.masked_fill(mask, 0).tril() @ v)
        elif self.style == "padding":
            return q * mask[..., None]
        return self.gain * (scores.softmax(-1) @ v)


class TakesPadding(Keeps):
    def forward(self, x, attention_mask=None):
        return x.cumsum(1) + (attention_mask is not None)


class TakesAngles(Keeps):
    def forward(self, x, angles):
        return x


class SwapsItself(nn.MultiheadAttention):
    def forward(self, x):
        x, mask = x.transpose(0, 1), nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return super().forward(x, x, x, attn_mask=mask)[0].transpose(0, 1)


@pytest.mark.parametrize("style", ["hidden", "seen", "added"])
def test_a_mask_has_the_meaning_that_the_layer_gives_it(style):
    mixer = shaken(mixer_of(Attends, mixer_options={"style": style}))
    expected = mixer.layer.gain * F.scaled_dot_product_attention(X, X, X, is_causal=True)
    torch.testing.assert_close(output(mixer), expected)


def test_layers_that_need_nothing_more_get_nothing_more():
    torch.testing.assert_close(output(mixer_of(TakesPadding)), X.cumsum(1))
    assert not mixer_of(SwapsItself).layer.batch_first


def test_torchs_attention_is_causal_and_trying_it_draws_no_random_numbers():
    mixer, wrapped = mixer_of("torch.nn:MultiheadAttention"), mixer_of(SwapsItself)
    assert torch.equal(mixer.layer.in_proj_weight, wrapped.layer.in_proj_weight)
    torch.testing.assert_close(output(mixer), output(wrapped))


@pytest.mark.parametrize("name", ["GRU", "LSTM", "RNN"])
@pytest.mark.parametrize("axes", ["batch-time-width", "time-batch-width"])
def test_torchs_recurrent_layers_run_along_time(name, axes):
    mixer = mixer_of(f"torch.nn:{name}", mixer_axes=axes, mixer_options={"num_layers": 2})
    plain = getattr(nn, name)(16, 16, 2, batch_first=True)
    plain.load_state_dict(mixer.layer.state_dict())
    torch.testing.assert_close(output(mixer), plain(X)[0])


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (Annotated, {}, "Set mixer_options = {n_layers = …}"),
        (Annotated, {"n_layers": 1, "n_heads": 2}, "Did you mean 'n_head'"),
        (Ambiguous, {}, 'mixer_arguments = {width = "dim", heads = "heads"}'),
        (Bare, {}, "mixer_options = {bias = …}"),
        (Bare, {"bias": True, "rnak": 2}, "never reads 'rnak'"),
        (ReadsTwoWidths, {}, "reads both dim and hidden_dim"),
        (Unplaced, {}, "mixer_arguments"),
        (TakesAngles, {}, "return super().forward(x, angles=...)"),
        (Attends, {"style": "causal anyway"}, "masks of different meanings"),
        (Attends, {"style": "padding"}, "super().forward(x, k=x, v=x, mask=...)"),
    ],
)
def test_what_is_unclear_is_refused_with_what_to_paste(kind, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        mixer_of(kind, mixer_options=options)


def test_axes_are_for_plain_layers_and_name_a_run_only_when_set():
    with pytest.raises(InputError, match="mixer_axes is for plain layers"):
        model_of("gru", mixer_axes="batch-width-time")
    assert "mixer_axes" not in model_of(Keeps).options.values_in_run_name()
    mixed = model_of(["gru", Keeps], mixer_axes=["batch-time-width", "batch-width-time"])
    assert "mixer_axes" in mixed.options.values_in_run_name()
