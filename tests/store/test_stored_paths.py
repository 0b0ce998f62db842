"""What a study stores holds no absolute path, and its own user can still ask it."""

import shutil
from pathlib import Path

import pytest
from own_code import as_a_stranger, layer, quick, train, with_mixer, write  # noqa: F401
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


def test_a_path_in_a_module_is_not_stored_and_still_leads_to_its_data(tmp_path, monkeypatch):
    top = (
        f"from pathlib import Path  # copied from {tmp_path}/old/layer.py\n"
        f"LOGS, name, tmp = '{tmp_path}/my logs/', 'gain', 2\n"
        f"GAIN = float(Path(f'{tmp_path}/data/{{name}}.txt').read_text()) /tmp/2\n"
        f"SHIFT = float(Path('{tmp_path}/data/shift.txt').read_text())\n"
        "assert LOGS.endswith('/my logs/')"
    )
    source = layer(top, factor="GAIN + SHIFT")
    write({"layer.py": source, "data/gain.txt": "12", "data/shift.txt": "0.5"})
    run = train(with_mixer("layer.py:Layer"))
    stored = [path for path in Path("out").rglob("*") if path.is_file()]
    assert not [path for path in stored if bytes(tmp_path) in path.read_bytes()]
    logits = outrange.load(run).logits("3143143")
    shutil.rmtree("data")
    as_a_stranger(monkeypatch)
    assert outrange.load(run, trust_code=True).logits("3143143").equal(logits)
