"""`profile` from the command and from Python, with a few steps in place of the atlas's hundreds."""

import json
import re
from functools import partial
from pathlib import Path

import pytest
import user_layers
import user_mixers
from shortcuts import few_examples
from torch import nn

import outrange
from outrange import InputError
from outrange.models.blocks import CausalConvolution
from outrange.runs.progress import Countdown
from outrange.studies import plan
from outrange.studies.atlas.card import card_page
from outrange.studies.atlas.profiling import card_of
from outrange.studies.atlas.protocol import atlas_study, known_models, protocol_for
from outrange.studies.atlas.stored import BARE, Atlas, Result, stored_atlas
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import Study, load_study
from outrange.verdicts.evidence.challenge import Challenge, Counterexample
from outrange.verdicts.findings import Verdict

STICKS = f"{Path(__file__).parents[2] / 'examples' / 'stick_breaking.py'}:StickBreaking"
SIZES = {"train.steps": 2, "train.batch_size": 4, "eval.examples": 12, "eval.curve_points": 1}
SIZES["train.max_steps"] = 0


@pytest.fixture
def tiny(monkeypatch, no_figures):
    monkeypatch.setattr(plan, "load_study", lambda study, size, own: load_study(study, size, SIZES))
    with few_examples(16):
        yield


def groups_of(layer, tasks=("copy",), **options):
    protocol = protocol_for(layer, options, tasks, quick=False)
    return protocol, expand(Study.parse(protocol.study), Path.cwd())


def test_the_command_prints_a_card_and_then_resumes(cli, tiny, tmp_path):
    command = "profile", STICKS, "--out", tmp_path, "--tasks", "copy,word-problem", "--quick"
    code, output, errors = cli(*command)
    assert (code, errors.count("trained in")) == (0, 4)
    assert re.search(r"copy +did-not-fit .*] +– +generalizes", output)
    assert "best known (stored)" in output
    assert "has one seed" in output
    assert "At this budget it does not fit word-problem and copy." in output.splitlines()[-2:]

    code, output, errors = cli(*command, "--json")
    assert (code, errors.count("trained in")) == (0, 0)
    card = json.loads(output)
    assert (card["layer"], card["seeds"], card["quick"]) == ("StickBreaking", [0], True)
    found = [(task["task"], task["verdict"], task["holds_to"]) for task in card["tasks"]]
    assert found == [("word-problem", "did-not-fit", None), ("copy", "did-not-fit", None)]
    keys = "verdict", "holds_to", "examples_needed", "source"
    peers = {peer["model"]: [peer[key] for key in keys] for peer in card["tasks"][1]["peers"]}
    assert peers == {
        r.model: [r.verdict, r.holds_to, r.examples_needed, "stored atlas"]
        for r in stored_atlas().on("copy")
    }

    (tmp_path / "card.html").write_text("my notes")
    code, _, errors = cli(*command)
    assert (code, (tmp_path / "card.html").read_text()) == (2, "my notes")
    assert "card.html was edited" in errors


class Tagged(nn.Linear):
    def __init__(self, width, tag):
        super().__init__(width, width)


def test_a_class_gets_three_seeds_and_its_options_stay_text(tiny, tmp_path):
    options = {"tag": "<i>"}
    card = outrange.profile(Tagged, tmp_path, options=options, tasks="majority", progress=False)
    assert (card.seeds, card.quick, len(card.tasks[0].seeds)) == ([0, 1, 2], False, 3)
    assert card.tasks[0].parameters == pytest.approx(60_000, rel=0.02)
    assert str(card).startswith("Tagged (tag=<i>)")
    assert str(card).endswith(card.sentences[-1])
    for page in card.page.read_text(encoding="utf-8"), card._repr_html_():
        assert "tag=&lt;i&gt;" in page
        assert "<i>" not in page


def test_a_known_layer_is_told_where_it_departs_from_its_stored_verdict(tiny, tmp_path):
    protocol = protocol_for("gru", {}, ["copy"], quick=True)
    report = outrange.run_study(protocol.study, tmp_path, progress=False)

    def departs(stored, own, name="same", protocol=protocol):
        (group,), atlas = report.summary.groups, stored_atlas()
        group.runs[0] = group.runs[0].model_copy(update={"verdict": stored, "run": "same"})
        atlas = atlas.model_copy(update={"results": [Result.of(group), *atlas.on("copy")[:1]]})
        group.runs[0] = group.runs[0].model_copy(update={"verdict": own, "run": name})
        notes = card_of(report, protocol, atlas).notes
        return any("On copy, a seed's verdict is not the one" in note for note in notes)

    assert departs("memorized", "partial")
    assert not departs("partial", "partial")
    assert not departs("partial", "failed")
    assert not departs("memorized", "partial", "shorter")
    assert departs("memorized", "partial", "shorter", protocol_for("gru", {}, ["copy"], False))
    rounded = protocol_for("gru", {}, ["copy"], False, "bf16")
    assert not departs("memorized", "partial", "other", rounded)
    with pytest.raises(InputError, match="holds the study 'profile of gru'"):
        outrange.profile("lstm", tmp_path)

    report.summary.groups[0].notes.append("It is within noise.")
    notes = " ".join(card_of(report, protocol, stored_atlas()).notes)
    assert ("It is within noise." in notes, "grid" in notes) == (True, False)


@pytest.mark.parametrize("name", known_models(atlas_study()))
def test_a_known_layer_is_profiled_as_the_atlass_study_trains_it(name):
    chosen = "parity-check", "copy"

    def runs(study):
        tasks = [task for task in study.tasks if task["name"] in chosen]
        models = [m for m in study.models if m.get("label", m["name"]) in (name, name + BARE)]
        for model in models:  # it may name only these two tasks
            for key in model.keys() & {"only_for", "not_for"}:
                model[key] = [task for task in model[key] if task in chosen] or None
        groups = expand(study.model_copy(update={"tasks": tasks, "models": models}), Path.cwd())
        return [(g.label, g.eval, [trial.setup for trial in g.trials]) for g in groups]

    profiled = protocol_for(name, {}, chosen, quick=False).study
    assert runs(Study.parse(profiled)) == runs(atlas_study())


def test_the_frame_is_bare_where_state_is_tracked_and_only_there():
    tasks = "parity-check", "word-problem", "mqar"
    _, groups = groups_of(["deltanet-negative", "mamba", Convolving], tasks)
    for group in groups:
        parts = group.trials[0].setup.new_model(0).modules()
        sizes = {len(part.weight) for part in parts if isinstance(part, CausalConvolution)}
        assert (4 in sizes) == (group.task_label == "mqar")
    assert len(groups) == 9
    (note,) = (n for n in groups_of(["gla", Convolving], tasks)[0].notes if "convolution" in n)
    assert note.startswith("Convolving has a convolution of its own")

    _, (group,) = groups_of("deltanet", ["parity-check"], convolution_size=3)
    assert group.trials[0].setup.model_part.options.mixer_options == {"convolution_size": 3}


class Convolving(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.convolution = nn.Conv1d(width, width, 3, groups=width)


def test_columns_from_several_machines_join_and_name_each():
    whole = stored_atlas()
    first, second = (
        Atlas(
            origin=whole.origin.model_copy(update={"hardware": machine, "train_seconds": 2}),
            results=[result for result in whole.results if result.model == name],
        )
        for name, machine in [("gru", "a laptop"), ("gla", "a server")]
    )
    joined = Atlas.joining([first, second])
    own = {"hardware": "a laptop and a server", "train_seconds": 4}
    assert (joined.models, joined.origin) == (["gru", "gla"], whole.origin.model_copy(update=own))


@pytest.mark.parametrize(
    ("quick", "overrides", "budgets"),
    [
        (False, {}, [250, 500, 1000, 2000, 4000, 8000]),
        (False, {"train.steps": 9000}, [9000]),
        (True, {}, [250, 500, 1000]),
        (True, {"train.steps": 2000}, [2000]),
        (True, {"train.max_steps": 1500}, [250, 500, 1000, 1500]),
    ],
)
def test_a_profile_doubles_up_to_its_ceiling(quick, overrides, budgets):
    study = protocol_for("gru", {}, ["copy"], quick, overrides=overrides).study
    (group,) = expand(Study.parse(study), Path.cwd())
    assert group.trials[0].setup.train.budgets == budgets


def test_wider_layers_have_that_width_and_as_many_parameters_as_each_other():
    study = protocol_for(["gru", "gla"], {}, ["copy"], True, overrides={"models.width": 96}).study
    setups = [group.trials[0].setup for group in expand(Study.parse(study), Path.cwd())]
    first, second = (sum(p.numel() for p in s.new_model(0).parameters()) for s in setups)
    assert {setup.model_part.options.width for setup in setups} == {96}
    assert first == pytest.approx(second, rel=0.04)
    assert first > 120_000


def test_variants_share_a_card_and_a_higher_ceiling_goes_on(cli, no_figures, tmp_path):
    sizes = SIZES | {"train.learning_rate": 0.01, "train.max_steps": 2}
    command = ["profile", "sliding-window", "--vary", "window=2,8", "--quick", "--tasks=majority"]
    command += ["--out", tmp_path, *(f"--set={key}={value}" for key, value in sizes.items())]
    with few_examples(16):
        code, output, errors = cli(*command)
        assert (code, errors.count("trained in")) == (0, 2)
        assert re.search(r"\(window=8\) − sliding-window \(window=2\) +id: [+-]", output)
        assert "at most 2 steps" in output
        code, output, errors = cli(*command, "--set=train.max_steps=4", "--json")
    assert (code, errors.count("4 steps: trained in"), errors.count("trained in")) == (0, 2, 2)
    card = json.loads(output)
    narrow, wide = card["tasks"]
    assert card["layers"] == [f"sliding-window (window={size})" for size in (2, 8)]
    (gap,) = (gap["mean"] for gap in card["differences"] if gap["split"] == "id")
    assert gap == pytest.approx(wide["inside"] - narrow["inside"], abs=1e-3)


@pytest.mark.parametrize(
    ("layer", "task", "run"),
    [
        ("mamba2", "parity-check", "f7da3e16aea972e2"),
        ("orbit-machine", "copy", "4e76b88e37b10399"),
        ("gru", "modular-arithmetic", "3cba1103c7bec13e"),
        ("orbit", "coper", "8fd6dd2dff76c7c8"),
    ],
)
def test_the_older_protocol_has_the_runs_of_the_released_atlas(layer, task, run):
    study = protocol_for(layer, {}, [task], quick=True, is_older=True).study
    (group,) = expand(Study.parse(study), Path.cwd())
    assert run in [trial.run_name for trial in group.trials]


def test_a_folder_of_the_older_protocol_keeps_it_and_trains_nothing(cli, tiny, tmp_path):
    older = protocol_for("gru", {}, ["modular-arithmetic"], quick=True, is_older=True).study
    older["description"] = "The layer is trained as the models of the atlas are."
    outrange.run_study(older, tmp_path, progress=False)
    for _ in range(2):
        code, output, errors = cli(
            "profile", "gru", "--tasks=modular-arithmetic", "--quick", "--out", tmp_path
        )
        assert (code, errors.count("trained in")) == (0, 0)
        assert "begun by the older protocol" in output
    assert "Stored in the atlas" not in (tmp_path / "card.html").read_text(encoding="utf-8")


def test_no_place_rests_on_a_difference_in_protocol(tiny, tmp_path):
    report = outrange.run_study(
        protocol_for("gru", {}, ["mqar"], quick=True).study, tmp_path, progress=False
    )
    (trained,), batch_size = report.summary.groups, atlas_study().train["batch_size"]
    known = [
        result.model_copy(update={"inside": inside})
        for result, inside in zip(stored_atlas().on("mqar"), [1.0, 0.96], strict=False)
    ]
    atlas = stored_atlas().model_copy(update={"results": known})

    def card_with(inside=1.0, quick=False, steps=500, **overrides):
        wrong = Counterexample(input="<1>", target="1", answer="0", split="longer")
        challenge = Challenge(families={}, tries=1, counterexample=wrong)
        verdict = {"verdict": Verdict.GENERALIZES}
        seed = verdict | {"challenge": challenge, "examples_seen": steps * batch_size}
        runs = [trained.runs[0].model_copy(update=seed)]
        splits = trained.splits | {"id": {trained.headline: inside}}
        own = verdict | {"runs": runs, "splits": splits}
        report.summary.groups[0] = trained.model_copy(update=own)
        protocol = protocol_for("gru", {}, ["mqar"], quick, overrides=overrides)
        return card_of(report, protocol, atlas)

    card = card_with()
    assert "On mqar, gru fails on `<1>`: it gives `0` for `1`." in str(card)
    assert "<code>&lt;1&gt;</code>" in card_page(card, atlas)
    assert "<1>" not in card_page(card, atlas)
    for card in card_with(steps=8000), card_with(0.96), card_with(quick=True):
        assert card.tasks[0].place_in_words.endswith("of 3")
    assert card_with(**{"train.max_steps": 16000}).tasks[0].rivals[0].model == known[0].model
    assert card_with(**{"train.max_steps": 16000}).tasks[0].place_in_words.endswith("of 2")

    for card, cause in [
        (card_with(quick=True, steps=1000), "could train for 8,000 steps"),
        (card_with(steps=250, **{"train.max_steps": 0}), "could train for 8,000 steps"),
        (card_with(**{"train.steps": 2000}), "with this train.steps"),
    ]:
        assert (card.tasks[0].place, cause in str(card)) == (None, True)
        assert not re.search("better than|no other model", str(card))


def test_the_hybrid_has_no_convolution_in_the_bare_frame():
    notes = protocol_for("delta-and-attention", {}, ["parity-check"], quick=False).notes
    assert not any("convolution" in note for note in notes)


def test_an_older_folder_keeps_its_name_if_a_newer_mixer_has_that_of_its_layer(tmp_path):
    (path := tmp_path / "my.py").write_text("from torch.nn import Identity as mlstm\n")
    names = [
        protocol_for(f"{path}:mlstm", {}, ["copy"], True, is_older=is_older).study["name"]
        for is_older in (True, False)
    ]
    assert names == ["profile of mlstm", "profile of your mlstm"]


def test_an_option_reaches_the_layer_and_makes_it_a_new_one():
    _, (group,) = groups_of("mamba2", state_size=4)
    options = group.trials[0].setup.model_part.options.mixer_options
    assert (group.model_label, options) == (
        "mamba2 (state_size=4)",
        {"state_size": 4, "head_width": 16},
    )


@pytest.mark.parametrize(
    ("layer", "label", "heads"),
    [
        (user_layers.FlaStyle, "FlaStyle", 2),
        (partial(user_layers.FlaStyle, num_heads=8), "FlaStyle (num_heads=8)", 8),
        (partial(user_layers.FlaStyle, "chunk", num_heads=6), "FlaStyle", 6),
    ],
)
def test_a_layer_keeps_its_own_heads(layer, label, heads):
    _, (group,) = groups_of(layer)
    built = group.trials[0].setup.new_model(0).modules()
    assert {part.told[:2] for part in built if hasattr(part, "told")} == {(48, heads)}
    assert group.model_label == label


def test_a_mixer_gets_the_heads_and_positions_of_the_known_layers():
    _, (group,) = groups_of(user_mixers.Window)
    options = group.trials[0].setup.model_part.options
    assert (options.heads, options.position) == (3, "rope")


class Large(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, 1000), nn.Linear(1000, width))


def test_a_layer_too_large_to_match_is_trained_and_said_to_be_larger():
    protocol, (group,) = groups_of(Large, tasks=["majority"])
    size = sum(p.numel() for p in group.trials[0].setup.new_model(0).parameters())
    said = re.search(
        r"has ([\d,]+) parameters, and the known layers have 60,000", protocol.notes[0]
    )
    assert int(said[1].replace(",", "")) == pytest.approx(size, rel=0.001)


class Bidirectional(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        return super().forward(x.flip(1).cumsum(1).flip(1))


@pytest.mark.parametrize(
    ("layer", "choices", "message"),
    [
        ("delta-net", {}, "Did you mean 'deltanet'"),
        (Large(4), {}, "In place of an instance, give its class"),
        (user_layers.FragileModel, {}, "is a whole model"),
        ("gru", {"tasks": ["parity"]}, "Did you mean 'parity-check'"),
        ("gru", {"tasks": []}, "no task is chosen"),
        ("orbit", {"tasks": ["mqar"]}, "orbit cannot take mqar"),
        ("orbit", {"options": {"heads": 2}}, "not a single layer"),
        ("sliding-window", {"options": {"windw": 2}}, "Did you mean 'window'"),
        (Tagged, {}, "its other arguments from --set KEY=VALUE"),
        ([], {}, "holds 1 to 12 layers"),
        (["gru", "gru"], {}, "gru is named twice"),
        ("sliding-window", {"vary": {"window": 4}}, "give a list of values"),
        ("sliding-window", {"vary": {"window": [4]}, "options": {"window": 2}}, "set and varied"),
        ("gru", {"vary": {"train.steps": [4]}}, "train.steps is none"),
        ("gru", {"overrides": {"grid.models.width": [8]}}, "cannot set grid.models.width"),
        ("gru", {"overrides": {"train.stesp": 8}}, "Did you mean 'steps'"),
        (Bidirectional, {"tasks": ["copy"]}, "future"),
    ],
)
def test_what_cannot_be_profiled_is_refused_before_any_training(layer, choices, message, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)):
        outrange.profile(layer, tmp_path / "out", **choices)
    assert not (tmp_path / "out" / "runs").exists()


def test_the_tally_counts_earlier_runs_and_estimates_from_new_ones():
    lines, times = [], iter([0, 5, 30, 31, 60])
    countdown = Countdown(
        total=10, left=6, are_trials=False, write=lines.append, clock=lambda: next(times)
    )
    for runs in 1, 1, 1, 3:
        countdown.add(runs)
    assert lines == ["6 of 10 runs have ended; about 60 s left"]


def test_without_a_folder_a_layer_has_one_for_all_its_profiles(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    errors = cli("profile", "gru", "--tasks", "copy", "--quick")[2]
    (folder,) = tmp_path.glob("outrange-results/profile-of-gru-*")
    assert f"kept in {folder}" in errors
    errors = cli("profile", "gru", "--tasks", "copy,majority", "--quick")[2]
    assert (f"kept in {folder}" in errors, "on copy" in errors) == (True, False)
