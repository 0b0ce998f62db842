"""Learned, frozen and pretrained rows. Checkpoints are made here, and the hub is a stand-in."""

import json
import shutil
import sys

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file
from small_checkpoints import TABLE, study_with, write_checkpoint

import outrange
from helpers import small_setup
from outrange import InputError

pytestmark = pytest.mark.usefixtures("no_figures")


def loaded_rows(embedding, **options):
    model = small_setup(options={"embedding": str(embedding), **options}).new_model(0)
    model.load_pretrained()
    return model.embedding.weight


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves owner/name from a folder, and lists what it was asked for."""
    asked = []

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        if repository != "owner/name":
            raise OSError("404 Client Error.\nA page of detail")
        return tmp_path / "hub" / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def test_each_symbol_gets_its_own_row_times_the_scale(tmp_path):
    rows = write_checkpoint(tmp_path)
    assert torch.equal(loaded_rows(tmp_path, embedding_scale=2), 2 * rows)


def test_rows_are_found_in_a_shard(tmp_path):
    rows = write_checkpoint(tmp_path, file="part-2.safetensors")
    index = {"weight_map": {"other": "part-1.safetensors", TABLE: "part-2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert torch.equal(loaded_rows(tmp_path), rows)


@pytest.mark.parametrize("width", [4, 64])
def test_another_width_keeps_lengths_and_angles(tmp_path, width):
    rows, fitted = write_checkpoint(tmp_path, width), loaded_rows(tmp_path)
    torch.testing.assert_close(fitted @ fitted.T, rows @ rows.T, atol=1e-3, rtol=0)


@pytest.mark.parametrize("embedding", ["learned", "frozen-random", "owner/name@v2"])
def test_only_learned_rows_move_in_training(tmp_path, hub, embedding):
    write_checkpoint(tmp_path / "hub")
    outrange.run_study(study_with(embedding), tmp_path / "out", progress=False)
    (weights,) = tmp_path.glob("out/runs/*/weights.safetensors")
    moved = not torch.equal(load_file(weights)["embedding.weight"], loaded_rows(embedding))
    assert moved == (embedding == "learned")
    assert {revision for *_, revision in hub} == ({"v2"} if "@" in embedding else set())


def test_a_folder_names_a_run_by_its_content_and_predict_needs_none(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    write_checkpoint(first)
    shutil.copytree(first, second)
    report = outrange.run_study(study_with(first), tmp_path / "out", progress=False)
    name = small_setup(options={"embedding": str(first)}).run_name(0)
    assert small_setup(options={"embedding": str(second)}).run_name(0) == name
    write_checkpoint(second, seed=1)
    assert small_setup(options={"embedding": str(second)}).run_name(0) != name
    shutil.rmtree(first)
    run = tmp_path / "out" / "runs" / report.summary.groups[0].runs[0].run
    assert outrange.predict(run, "12+34=").target == "46"


def test_a_dry_run_lists_checkpoints_and_downloads_nothing(hub):
    plan = outrange.plan_study(study_with("owner/name"))
    assert (plan.checkpoints, hub) == (["owner/name"], [])


@pytest.mark.parametrize(
    ("embedding", "cause"),
    [
        ("owner/absent", "404 Client Error"),
        ("./absent", "there is no such folder"),
        ("./empty", "it has no tokenizer.json"),
        ("./digits", "it has no single token for '+'"),
        ("./damaged", "header"),
        ("owner/name", "pip install"),
    ],
)
def test_a_checkpoint_that_cannot_be_had_names_the_other_choices(
    tmp_path, monkeypatch, hub, embedding, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_checkpoint(tmp_path / "digits", tokens="x0123456789")
    write_checkpoint(tmp_path / "damaged")
    (tmp_path / "damaged" / "model.safetensors").write_text("not weights")
    if cause == "pip install":
        monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match="to learned, to frozen-random, or to another") as refusal:
        outrange.run_study(study_with(embedding), tmp_path / "out", progress=False)
    assert cause in str(refusal.value)
    assert not (tmp_path / "out").exists()
