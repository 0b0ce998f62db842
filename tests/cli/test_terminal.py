"""What a command does in a process of its own: signals, encodings, and its standard output."""

import json
import os
import signal
import subprocess
import sys
import tomllib

import pytest

import outrange
from helpers import command, run_command

INTERRUPTED = """import os, signal, sys
class Interrupt:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            os.kill(os.getpid(), signal.SIGINT)
sys.meta_path.insert(0, Interrupt())
from outrange.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("typer", "run quickstart --out out"),
        ("numpy", "sample coper"),
        ("pydantic", "list studies"),
    ],
)
def test_ctrl_c_during_an_import_gives_one_line(tmp_path, module, arguments):
    script = [sys.executable, "-c", INTERRUPTED.format(module=module), *arguments.split()]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (128 + signal.SIGINT, 1)


@pytest.mark.parametrize(
    "variables",
    [
        {"PYTHONIOENCODING": "cp1252"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    ],
)
def test_show_prints_valid_toml_in_any_locale(variables):
    printed = subprocess.check_output(command("show", "coper"), env=os.environ | variables).decode()
    assert not printed.isascii()
    assert tomllib.loads(printed)["tasks"][0]["name"] == "coper"


def test_a_layers_prints_stay_out_of_the_json(case):
    layer = case(34) / "layer.py"
    loud = 'import os\nprint("imported")\nos.write(1, b"raw")\nos.system("echo child")\n'
    layer.write_text(loud + layer.read_text())
    done = run_command("run", "study.toml", "--dry-run", "--json")
    assert json.loads(done.stdout)["name"] == "printing layer"
    assert all(word in done.stderr for word in ("imported", "raw", "child", "made a layer"))


@pytest.mark.usefixtures("no_figures")
def test_nor_do_they_reach_that_of_run_or_predict(case, cli):
    case(34)
    summary = json.loads(cli("run", "study.toml", "--out=out", "--json", "--set=train.steps=2")[1])
    run = summary["groups"][0]["runs"][0]["run"]
    assert (
        json.loads(cli("predict", f"out/runs/{run}", "3143143", "--json")[1])["target"] == "14314"
    )


def test_a_model_that_shares_a_studys_name_can_be_shown(cli):
    both = cli("show", "orbit")[1]
    assert "seeds" in tomllib.loads(both)
    assert "# key_width = " in both
    for words in ["model", "orbit"], ["models.orbit"]:
        assert "key_width" in tomllib.loads(cli("show", *words)[1])["models"][0]


def test_a_runs_symbols_cannot_steer_the_terminal(cli, monkeypatch):
    answer = outrange.Answer("a =", "", "\x1b[2Jb", None, None, {})
    monkeypatch.setattr(outrange, "predict", lambda *arguments, **options: answer)
    assert cli("predict", "run", "a")[1].splitlines()[-1] == "answer   [2Jb"
