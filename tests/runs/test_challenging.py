"""The challenge as a run's fourth phase: stored, repeated exactly, and added to older runs."""

import json
import shutil

import pytest
from commands import cheapen

import outrange
from helpers import weights_of

MODEL = """
import torch

import outrange


class Parity(outrange.TokenModel):
    '''Exact from the start, unless its input begins with nine ones.'''

    def __init__(self, options, vocabulary):
        super().__init__(options, vocabulary)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        is_one = batch.tokens == 1
        slips = is_one.cumprod(1).cumsum(1) >= 9
        answers = (is_one.cumsum(1) + slips) % 2
        return self.scale * torch.nn.functional.one_hot(answers, 3)
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    cheapen(monkeypatch)
    (tmp_path / "parity.py").write_text(MODEL)
    return {
        "name": "slips",
        "seeds": [0],
        "tasks": [{"name": "parity-check", "train_lengths": [1, 20], "test_lengths": [[21, 30]]}],
        "models": [{"name": f"{tmp_path / 'parity.py'}:Parity", "label": "slips"}],
        "train": {"steps": 2, "batch_size": 4},
        "eval": {"examples": 100, "curve_points": 1},
    }


def run(study, folder):
    (group,) = outrange.run_study(study, folder, workers=0, progress=False).summary.groups
    return group


def test_an_older_run_is_challenged_without_training_and_alike(study, tmp_path):
    first, weights = run(study, out := tmp_path / "out"), weights_of(out)
    assert (first.verdict, first.counterexample.input) == ("brittle", "1" * 9)
    stored = json.loads((out / "summary.json").read_text())["groups"][0]["runs"][0]["challenge"]
    assert set(stored) == {"families", "tries", "counterexample"}

    (file,) = out.glob("runs/*/tests/*.challenge.json")
    written = file.read_bytes()
    file.unlink()
    (older,) = outrange.build_report(out).summary.groups
    assert older.verdict == "generalizes"
    assert any("not challenged" in note for note in older.notes)

    assert run(study, out).verdict == "brittle"
    assert (file.read_bytes(), weights_of(out)) == (written, weights)

    # Without its weights, it stays unchallenged, and is not trained again.
    file.unlink()
    next(out.glob("runs/*/weights.safetensors")).unlink()
    assert (run(study, out).verdict, weights_of(out)) == ("generalizes", {})


def test_the_command_searches_longer_and_changes_no_family(study, tmp_path, cli):
    before = run(study, out := tmp_path / "out").runs[0]
    folder = out / "runs" / before.run
    assert outrange.challenge(folder, 0) == before.challenge
    code, output, _ = cli("challenge", folder, "--seconds", "1")
    assert (code, f"input   {'1' * 9}\n" in output) == (0, True)
    after = outrange.build_report(out).summary.groups[0].runs[0].challenge
    assert after.families == before.challenge.families

    shutil.copytree(folder, alone := tmp_path / "alone")
    assert outrange.challenge(alone, 0).families == after.families
    code, _, errors = cli("challenge", folder, "--seconds", "-1")
    assert (code, "from 0 up" in errors) == (2, True)


def test_the_studys_thresholds_decide_whether_a_run_meets_the_families(study, tmp_path):
    study["tasks"][0] |= {"name": "parity", "end_token": False}  # its inputs often begin with ones
    strict = run(study | {"verdict": {"generalizes": 1.0, "memorized": 1.0}}, tmp_path / "out")
    assert (strict.verdict, strict.runs[0].challenge.families) == ("memorized", {})
    assert strict.counterexample.input == "1 " * 9 + "="
    lenient = run(study | {"verdict": {"generalizes": 0.5}}, tmp_path / "out")
    assert "long runs" in lenient.runs[0].challenge.families


TOUCHY = MODEL.replace(
    "    def __init__",
    """    class options_class(outrange.Options):
        slips_at: int = 99
        crashes_at: int = 99

    def __init__""",
).replace(
    "        slips = is_one.cumprod(1).cumsum(1) >= 9\n",
    """        ones = is_one.cumprod(1).cumsum(1)
        if ones.max() >= self.options.crashes_at:
            raise RuntimeError(f"{self.options.crashes_at} ones")
        slips = ones >= self.options.slips_at
""",
)


def with_variants(study, folder, **variants):
    (folder / "touchy.py").write_text(TOUCHY)
    study["models"] = [{"name": f"{folder / 'touchy.py'}:Parity", "label": "m"}]
    study["eval"]["variants"] = [{"label": name, **table} for name, table in variants.items()]
    return outrange.run_study(study, folder / "out", workers=0, progress=False)


def test_a_crash_in_a_challenge_fails_its_own_row_and_no_other(study, tmp_path):
    limits = {"late": 19, "early": 1, "never": 98}
    variants = {name: {"model": {"crashes_at": n}} for name, n in limits.items()}
    report = with_variants(study, tmp_path, **variants)
    verdicts = [group.verdict for group in report.summary.groups]
    assert verdicts == ["generalizes", "failed", "failed", "generalizes"]
    states = [one.state for one in outrange.study_status(tmp_path / "out").runs]
    assert states == ["done", "failed", "failed", "done"]
    late, early = report.failures
    assert ("(late)" in late, "19 ones" in late, "1 ones" in early) == (True, True, True)
    assert report.summary.groups[1].splits["21-30"]["exact_match"] == 1


def test_a_doubled_run_and_its_variants_each_have_their_own_challenge_and_ladder(study, tmp_path):
    study["train"]["max_steps"] = 8
    variants = {"slip": {"model": {"slips_at": 9}}, "far": {"task": {"test_lengths": [[21, 64]]}}}
    groups = with_variants(study, tmp_path, **variants).summary.groups
    assert [(g.verdict, g.holds_to, g.examples_needed) for g in groups] == [
        *[("generalizes", 30, 8), ("brittle", 30, 8), ("generalizes", 64, 8)]
    ]
    assert [g.counterexample and g.counterexample.input for g in groups] == [None, "1" * 9, None]

    # The command has the trained model, so it must never answer for a variant.
    folder = tmp_path / "out" / "runs" / groups[0].runs[0].run
    for name in groups[0].runs[0].tests.values():
        (folder / "tests" / f"{name}.json").unlink()
    with pytest.raises(outrange.InputError, match="has not been tested"):
        outrange.challenge(folder, 0)


def test_the_command_stores_its_search_with_the_ranges_that_it_searched(study, tmp_path):
    (task,) = study["tasks"]
    study["tasks"] = [
        task | {"label": label, "test_lengths": [[21, top]]}
        for label, top in [("a", 24), ("b", 30)]
    ]
    out = tmp_path / "out"
    groups = outrange.run_study(study, out, workers=0, progress=False).summary.groups
    (folder,) = out.glob("runs/*")
    for file in folder.glob("tests/*.challenge.json"):
        file.unlink()
    searched = outrange.challenge(folder, 0)
    after = outrange.build_report(out).summary.groups
    pairs = [
        (g.runs[0].challenge, was.runs[0].challenge) for g, was in zip(after, groups, strict=True)
    ]
    assert [pair for pair in pairs if pair[0]] == [(searched, searched)]
