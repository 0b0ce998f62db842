"""Nothing that a folder names or holds runs without trust, and `load` gives the trained model."""

import os
import py_compile
import shutil
from pathlib import Path

import pytest
import torch
from own_code import (
    PERIODIC,
    TINY,
    as_a_stranger,
    cell,
    edit_config,
    layer,
    quick,  # noqa: F401
    train,
    with_mixer,
    with_task,
    write,
)

import outrange
from outrange import InputError

pytestmark = pytest.mark.usefixtures("quick")
MINE = with_mixer("code/layer.py:Layer")
TEXT = "3143143"


def telltale(folder):
    return f"import pathlib; pathlib.Path({str(folder / 'ran')!r}).touch()\n"


@pytest.fixture
def run(tmp_path):
    optional = "try:\n    import extra\nexcept ImportError:\n    pass"
    write({"code/layer.py": layer(f"from common import SCALE\n{optional}", factor="SCALE")})
    write({"code/common.py": telltale(tmp_path) + "SCALE = 1"})
    folder = train(MINE)
    Path("ran").unlink()
    return folder


def test_a_strangers_code_needs_the_flag_or_a_study_that_names_it(run, cli, monkeypatch):
    as_a_stranger(monkeypatch)
    code, _, error = cli("predict", run, TEXT)
    assert (code, Path("ran").exists()) == (2, False)
    assert all(word in error for word in ("/layer.py", "/common.py", "--trust-code"))
    assert cli("predict", run, TEXT, "--trust-code")[0] == 0
    assert cli("predict", run, TEXT)[0] == 2
    assert train(MINE) == run
    assert cli("predict", run, TEXT)[0] == 0


@pytest.mark.parametrize("name", ["layer.py", "common.py"])
def test_changed_code_is_refused_even_when_trusted(run, name):
    (copy,) = run.glob(f"sources/*/{name}")
    copy.write_text(copy.read_text() + "\n# changed")
    with pytest.raises(InputError, match=f"{name} has changed since .* even with --trust-code"):
        outrange.load(run, trust_code=True)
    assert not Path("ran").exists()


def test_nothing_else_in_the_folder_is_imported(run, monkeypatch):
    (sources,) = run.glob("sources/*")
    write({str(folder / "extra.py"): "1 / 0" for folder in (run, sources)})
    py_compile.compile(sources / "extra.py", sources / "common.pyc")
    os.chdir(run)
    monkeypatch.syspath_prepend(run)
    assert outrange.predict(".", TEXT).input == TEXT


def other_name(config):
    config["model"]["options"]["mixer"] = config["model"]["options"]["mixer"].replace(":L", ":M")


@pytest.mark.parametrize(
    "change",
    [
        other_name,
        lambda config: config["model"]["options"].update(mixer_options={"path": "x"}),
        lambda config: config["task"].update(name=config["model"]["options"]["mixer"]),
        lambda config: config.pop("code"),
    ],
)
def test_trained_code_is_not_trusted_with_other_settings(run, change):
    edit_config(run, change)
    with pytest.raises(InputError, match="--trust-code"):
        outrange.load(run)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "reference", ["os:system", "theirs:X", "outrange.core.files:write_file", "../../../theirs.py:X"]
)
def test_built_in_parts_need_no_flag_and_an_import_string_does(tmp_path, monkeypatch, reference):
    plain = train({"tasks": [{"name": "coper", "train_examples": 64}], "models": [TINY]})
    write({"theirs.py": telltale(tmp_path) + "class X: pass"})
    monkeypatch.syspath_prepend(tmp_path)
    assert outrange.load(plain).task.solve("1+2=").target.startswith("3")
    for number, change in enumerate(
        [
            lambda config: config["model"].update(name=reference),
            lambda config: config["task"]["options"].update(rule=reference),
            lambda config: config["model"]["options"].update(
                mixer=["attention", reference], layers=2
            ),
        ]
    ):
        edit_config(copy := shutil.copytree(plain, tmp_path / f"a/b/{number}"), change)
        with pytest.raises(
            InputError, match=f"(?s)config.json, which names {reference}.*--trust-code"
        ):
            outrange.load(copy)
    assert not Path("ran").exists()


def test_a_pickle_needs_trust_and_its_digest(monkeypatch):
    run = train(with_mixer(cell(layer())["Layer"]))
    as_a_stranger(monkeypatch)
    with pytest.raises(InputError, match=r"Layer.pickle \(a pickle"):
        outrange.load(run)
    assert outrange.predict(run, TEXT, trust_code=True).input == TEXT
    (pickle,) = run.glob("sources/*/*.pickle")
    pickle.write_bytes(pickle.read_bytes() + b".")
    with pytest.raises(InputError, match="does not match its digest"):
        outrange.load(run, trust_code=True)


def test_a_stored_key_cannot_lead_out_of_its_folder(run):
    def lead_out(config):
        next(iter(config["code"].values()))["files"]["a/../../../../../x.py"] = "0" * 64

    edit_config(run, lead_out)
    with pytest.raises(InputError, match="damaged"):
        outrange.load(run, trust_code=True)


def test_an_installed_class_is_imported_and_not_copied(monkeypatch):
    run = train(with_mixer(torch.nn.Identity))
    assert not (run / "sources").exists()
    assert type(outrange.load(run).model.blocks[0].mixer.layer) is torch.nn.Identity


@pytest.mark.parametrize("model", [TINY, {"name": "orbit", "width": 16, "clocks": 4}])
def test_logits_agree_with_the_answer_and_hooks_see_the_blocks(model):
    loaded = outrange.load(train({**with_task("coper", cycles=1), "models": [model]}))
    answer, encode = loaded.predict("123+12=").answer, loaded.task.vocabulary.encode
    logits = loaded.logits("123+12=" + answer[:-1])
    assert logits[6:].argmax(1).tolist() == encode(answer).tolist()
    assert torch.allclose(loaded.logits("123+12=" + answer[:2])[6:], logits[6:9], atol=1e-5)
    assert (loaded.model.training, loaded.logits("12").shape) == (False, (2, 12))
    with pytest.raises(InputError, match="'x' is not in the task's vocabulary"):
        loaded.logits("1x")


def test_a_hook_sees_batch_time_and_width():
    loaded, shapes = outrange.load(train({"tasks": [PERIODIC], "models": [TINY]})), []
    loaded.model.blocks[0].register_forward_hook(lambda _, __, x: shapes.append(x.shape))
    loaded.logits("314")
    assert shapes == [(1, 3, 8)]
