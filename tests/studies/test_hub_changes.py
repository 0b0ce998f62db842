"""A checkpoint that changes on the hub outdates its runs. The hub is its library's own cache."""

import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from shortcuts import cheapen, skip_page
from small_checkpoints import checkpoint_fixture, study_of, study_with, write_checkpoint  # noqa: F401

import outrange


class Hub:
    """Holds owner/name as a download leaves it, which the library then serves offline."""

    def __init__(self, cache, fill):
        self.repository, self.fill, self.commits = cache / "models--owner--name", fill, 0
        (self.repository / "refs").mkdir(parents=True)

    def push(self, version):
        self.commits += 1
        snapshot = self.repository / "snapshots" / f"{self.commits:040x}"
        snapshot.mkdir(parents=True)
        self.fill(snapshot, version)
        (self.repository / "refs/main").write_text(snapshot.name)


@pytest.fixture
def hubs(tmp_path, monkeypatch, checkpoint):
    """Gives a hub with a first commit, and a study of it, for an embedding or a model."""
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def language_model(folder, version):
        shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
        weights = load_file(checkpoint / "model.safetensors")
        weights["lm_head.weight"] = weights["lm_head.weight"].roll(version, 0)
        save_file(weights, folder / "model.safetensors", {"format": "pt"})

    def make(kind):
        fills = {"hf": language_model, "rows": lambda at, n: write_checkpoint(at, 24, seed=n)}
        (hub := Hub(tmp_path / "cache", fills[kind])).push(0)
        return hub, (study_of if kind == "hf" else study_with)("owner/name")

    return make


def run(study, out, **options):
    report = outrange.run_study(study, out, workers=0, device="cpu", **options)
    assert not report.failures
    return report.runs[0]


def results(folder):
    """A trained run's rows, or an untrained one's answers."""
    if (folder / "weights.safetensors").exists():
        return load_file(folder / "weights.safetensors")["embedding.weight"].tolist()
    return outrange.examples_frame(folder.parents[1])["pred"].tolist()


@pytest.mark.parametrize("is_recorded", [True, False], ids=["new folder", "folder of 0.2.0"])
@pytest.mark.parametrize("kind", ["rows", "hf"])
def test_runs_are_done_again_only_if_their_files_changed(hubs, tmp_path, capsys, kind, is_recorded):
    hub, study = hubs(kind)
    folder = run(study, tmp_path / "out")
    first, written = results(folder), (folder / "fit.json").stat().st_mtime_ns

    def run_after_push(version):
        if not is_recorded:
            (folder / "hub.json").unlink()
        hub.push(version)
        assert run(study, tmp_path / "out") == folder
        return "owner/name has changed" in capsys.readouterr().err

    assert not run_after_push(0)  # as when only the README is edited
    assert (folder / "fit.json").stat().st_mtime_ns == written
    assert run_after_push(1)
    (old,) = folder.parent.glob("*-outdated-*")
    assert (old / "fit.json").stat().st_mtime_ns == written
    assert first != results(folder) == results(run(study, tmp_path / "fresh"))


def test_a_longer_run_does_not_go_on_from_old_rows(hubs, tmp_path):
    hub, study = hubs("rows")
    short = run(study, tmp_path / "out", overrides={"train.steps": 5})
    assert (short / "before-decay.safetensors").exists()
    hub.push(1)
    assert results(run(study, tmp_path / "out")) == results(run(study, tmp_path / "fresh"))


def test_a_push_during_a_study_reaches_none_of_its_seeds(hubs, tmp_path):
    hub, study = hubs("rows")
    run(study | {"seeds": [0, 1]}, tmp_path / "out", on_progress=lambda point: hub.push(1))
    first, second = (torch.tensor(results(folder)) for folder in tmp_path.glob("out/runs/*"))
    assert hub.commits > 1
    torch.testing.assert_close(first @ first.T, second @ second.T, atol=1e-3, rtol=0)


def test_without_the_checkpoint_finished_runs_stay_and_new_ones_are_refused(hubs, tmp_path, capsys):
    hub, study = hubs("rows")
    fit = run(study, tmp_path / "out") / "fit.json"
    written = fit.stat().st_mtime_ns
    shutil.rmtree(hub.repository)
    run(study, tmp_path / "out")
    assert "it is not checked for changes" in capsys.readouterr().err
    assert fit.stat().st_mtime_ns == written
    with pytest.raises(outrange.InputError, match="cannot take embedding rows from owner/name"):
        run(study | {"seeds": [0, 1]}, tmp_path / "out")


def test_load_reads_the_commit_that_was_tested(hubs, tmp_path):
    hub, study = hubs("hf")
    folder = run(study, tmp_path / "out")
    tested = outrange.load(folder).model.network.lm_head.weight
    hub.push(1)
    assert torch.equal(outrange.load(folder).model.network.lm_head.weight, tested)
