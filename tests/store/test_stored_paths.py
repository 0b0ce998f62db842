"""What a study stores holds no absolute path, and its own user can still ask it."""

import shutil
from pathlib import Path

import pytest
from own_code import as_a_stranger, quick, train  # noqa: F401
from small_checkpoints import change_config, checkpoint_fixture, study_of  # noqa: F401

import outrange
from outrange import InputError
from outrange.studies.spec.labels import Speller

pytestmark = pytest.mark.usefixtures("quick")


def test_a_checkpoints_folder_is_found_for_its_user_and_named_for_others(
    checkpoint,
    tmp_path,
    monkeypatch,
):
    folders = [shutil.copytree(checkpoint, tmp_path / place / "lm") for place in "ab"]
    change_config(folders[1], rms_norm_eps=0.1)
    run = train(study_of(folders[0]) | {"grid": {"models.checkpoint": list(map(str, folders))}})
    stored = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    assert not [content for content in stored if bytes(tmp_path) in content]
    assert "hf (checkpoint=b/lm)" in Path("out/study.json").read_text()
    expected = outrange.predict(run, "1 2")

    as_a_stranger(monkeypatch)
    with pytest.raises(InputError, match="it needs 'lm', which lay on the machine that trained it"):
        outrange.load(run)
    (run / "lm").symlink_to(folders[1])
    with pytest.raises(InputError, match="its model's folder has changed"):
        outrange.load(run)
    (run / "lm").unlink()
    (run / "lm").symlink_to(folders[0])
    assert outrange.predict(run, "1 2") == expected


@pytest.mark.parametrize("is_home", [True, False])
def test_labels_name_neither_the_home_nor_the_studys_folder(tmp_path, monkeypatch, is_home):
    own = tmp_path / "alice"
    monkeypatch.setenv("HOME", str(own if is_home else tmp_path / "other"))
    paths = [str(own / "train.jsonl"), str(own / "b" / "train.jsonl")]
    spell = Speller(paths, tmp_path if is_home else own)
    assert spell(paths) == ["train.jsonl", "b/train.jsonl"]
