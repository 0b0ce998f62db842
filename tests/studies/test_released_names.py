"""Runs that release 0.1.0 named by one file, though that file has neighbors."""

import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from own_code import (
    as_a_stranger,
    edit_config,
    layer,
    quick,  # noqa: F401
    setup_of,
    train,
    weights,
    with_mixer,
    write,
)

import outrange
from outrange.store.folders import fingerprint

pytestmark = pytest.mark.usefixtures("quick")
MINE = with_mixer("layer.py:Layer")


@pytest.fixture
def released(monkeypatch):
    """As that release left it: named by layer.py's digest, with only that file and no trust."""
    write({"layer.py": layer("from common import SCALE", factor="SCALE"), "common.py": "SCALE = 2"})
    time.sleep(0.05)  # for the files' times to differ
    new, setup = train(MINE, "new"), setup_of(MINE)
    digest = hashlib.sha256(Path("layer.py").read_bytes()).hexdigest()[:16]
    identity = json.loads(json.dumps(setup.identity))
    identity["model"]["options"]["mixer"] = f"{digest}:Layer"
    run = Path(shutil.copytree(new, f"out/runs/{fingerprint({**identity, 'seed': 0})}")).absolute()
    (sources,) = run.glob("sources/*")
    (sources / "common.py").unlink()
    sources.rename(sources.with_name(digest))

    def as_released(config):
        del config["code"]
        config["model"]["options"]["mixer"] = f"sources/{digest}/layer.py:Layer"

    edit_config(run, as_released)
    as_a_stranger(monkeypatch)
    return run


def test_an_unchanged_run_keeps_its_name_and_gains_its_neighbors(released, capsys):
    with pytest.raises(outrange.InputError, match=r"No module|holds no module"):
        outrange.load(released, trust_code=True)
    capsys.readouterr()
    assert train(MINE) == train(MINE) == released
    assert "trained in" not in capsys.readouterr().err
    assert outrange.predict(released, "3143143").input == "3143143"
    write({"common.py": "SCALE = 3"})
    assert train(MINE) != released


def edit_for_training_alone():
    write({"common.py": "SCALE = 2  # and, say, another dropout"})


def edit_and_copy():
    edit_for_training_alone()
    time.sleep(0.05)
    for path in Path("out").rglob("*"):
        os.utime(path)


def had_another_neighbor():
    (fit,) = Path("out").glob("runs/*/fit.json")
    fit.write_text(json.dumps(json.loads(fit.read_text()) | {"val_loss": 1.0}))


@pytest.mark.parametrize("change", [edit_for_training_alone, edit_and_copy, had_another_neighbor])
def test_a_run_that_may_have_changed_is_trained_again_and_kept(released, capsys, change):
    before = weights(released)
    change()
    assert train(MINE) != released
    assert ("may have changed" in capsys.readouterr().err, weights(released)) == (True, before)
