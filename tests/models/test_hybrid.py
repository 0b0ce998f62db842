"""The model `hybrid`, its objective, and the model that ships."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import outrange
from helpers import objective_of, shaken, small_setup
from outrange.engine.steps import accumulate_gradients
from outrange.forecast.hybrid import SHIPPED, load_hybrid
from outrange.models.hybrid import EncoderLayer, HybridOptions
from outrange.store.folders import RunFolder
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import load_study
from outrange.verdicts.splits import score_all

SMALL = {"width": 8, "layers": 1, "heads": 2, "ffn_width": 8, "dropout": 0.0}
TASK = outrange.make_task("numeric")
CHANGES = {
    "normalize_by": "sequence",
    "deviation_floor": 0.0,
    "arithmetic": "float32",
    "width": 12,
    "layers": 2,
    "heads": 1,
    "ffn_width": 4,
    "dropout": 0.5,
    "estimates": ["difference", "value"],
    "gate": False,
    "family_embedding": False,
    "unknown_share": 0.9,
    "hide_family": True,
    "blend_loss": False,
    "ratios": "centered",
    "loss": "squared",
}


@cache
def examples():
    return TASK.sample("val", 27, 0)


def objective(**options):
    found = objective_of(small_setup("hybrid", SMALL | options, task_name="numeric"))
    shaken(found.model)
    return found


def forecasts(of, some):
    of.model.eval()
    return [prediction.forced for prediction in of.predict(some, False)]


def with_another_future(example):
    sequence = example.sequence.copy()
    sequence[example.coordinates["first"] + 30 :] += 1000
    return replace(example, sequence=sequence, answer=example.answer + 1000, whole_unit=1.0)


def test_changing_the_future_changes_no_forecast():
    changed = list(map(with_another_future, examples()))
    honest, leaking = objective(), objective(normalize_by="sequence")
    assert forecasts(honest, changed) == forecasts(honest, examples())
    assert not set(forecasts(leaking, changed)) & set(forecasts(leaking, examples()))
    assert "future" in leaking.model.built_in


@pytest.mark.parametrize("option", HybridOptions.model_fields)
def test_each_option_has_an_effect(option):
    def behavior(of):
        torch.manual_seed(0)
        return accumulate_gradients(of, examples()).item(), forecasts(of, examples())

    assert behavior(objective()) == behavior(objective())
    assert behavior(objective()) != behavior(objective(**{option: CHANGES[option]}))


@pytest.mark.parametrize("blend_loss", [False, True])
def test_only_a_loss_on_the_blend_trains_the_gate(blend_loss):
    of = objective(blend_loss=blend_loss)
    accumulate_gradients(of, examples())
    assert (of.model.gate.weight.grad is not None) == blend_loss


@pytest.mark.parametrize(
    ("estimate", "output", "expected"),
    [
        ("difference", 0.5, lambda window: window[-1] + 0.5 * window.std()),
        ("ratio", 0.5, lambda window: 1.5 * window[-1]),
        ("value", 0.5, lambda window: window.mean() + 0.5 * window.std()),
    ],
)
def test_each_head_means_what_it_says_and_is_fed_itself(estimate, output, expected):
    of = objective(estimates=[estimate])
    torch.nn.init.zeros_(of.model.estimates.weight)
    torch.nn.init.constant_(of.model.estimates.bias, output)
    values = [1.2**n for n in range(35)]
    (answer,) = forecasts(of, [TASK.solve(",".join(map(str, values)))])
    for step in range(5):
        values[30 + step] = expected(np.array(values[step : 30 + step]))
    assert list(map(float, answer.split(","))) == pytest.approx(values[30:], rel=1e-5)


def test_the_floor_keeps_rounding_from_being_blown_up():
    flat = [TASK.solve("0.1," * 35)]
    assert objective().collate(flat).batch.values.abs().max() < 1e-3
    assert objective(deviation_floor=0.0).collate(flat).batch.values.abs().min() == 1


def test_the_encoder_layer_is_torchs_own():
    ours = shaken(EncoderLayer(HybridOptions.parse(SMALL)))
    theirs = torch.nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True, norm_first=True)
    theirs.norm1, theirs.norm2 = ours.attention_norm, ours.ffn_norm
    theirs.linear1, theirs.linear2, theirs.self_attn.out_proj = ours.up, ours.down, ours.out
    for kind in "weight", "bias":
        joined = torch.cat([getattr(ours.query, kind), getattr(ours.key_value, kind)])
        setattr(theirs.self_attn, f"in_proj_{kind}", torch.nn.Parameter(joined))
    x = torch.randn(3, 30, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(x, slice(None)), theirs(x))
    torch.testing.assert_close(ours(x, slice(-1, None)), theirs(x)[:, -1:])


def test_the_shipped_model_is_small_and_is_what_its_recipe_makes():
    file = load_study("numeric", "shipped", {})
    (group,) = expand(file.study, file.base)
    stored, wanted = RunFolder(SHIPPED).config(), group.trials[0].setup.config(0)
    assert (stored.task, stored.model) == (wanted.task, wanted.model)
    assert stored.train.items() <= wanted.train.items()
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 2_000_000


@pytest.mark.parametrize("split", ["id", "hollow"])
def test_the_shipped_model_beats_both_baselines_on_five_families(split):
    some = TASK.sample(split, 450, 1)
    found = load_hybrid().forecast(np.array([example.prompt for example in some], float), 5)
    scored = score_all(TASK, some, [outrange.Prediction(TASK.spell(row)) for row in found])
    assert sum((family.skill or 0) > 0 for family in scored.families.values()) >= 5


def test_the_shipped_model_takes_any_scale():
    wave, model = np.sin(np.arange(32.0) / 4), load_hybrid()
    rows = np.array([wave, 1e200 * wave, 1e-200 * wave, 1e9 + wave, 0 * wave, 0 * wave + 0.1])
    plain, huge, tiny, far, zeros, tenths = model.forecast(rows, 3)
    assert huge / 1e200 == pytest.approx(plain, abs=1e-4)
    assert tiny * 1e200 == pytest.approx(plain, abs=1e-4)
    assert far - 1e9 == pytest.approx(plain, abs=0.5)
    assert (zeros.tolist(), tenths.tolist()) == ([0] * 3, [0.1] * 3)
    assert np.isfinite(model.forecast(1e295 * 2 ** np.arange(30.0)[None], 60)).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.ones((1, 29)), "at least 30"), (np.full((1, 30), np.nan), "finite")],
)
def test_the_shipped_model_refuses_what_it_cannot_read(rows, message):
    with pytest.raises(outrange.InputError, match=message):
        load_hybrid().forecast(rows, 1)
