import json
import subprocess
import sys

import pytest

import outrange
from helpers import SMALL_STUDY_TOML, run_command

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study.toml").write_text(SMALL_STUDY_TOML)
    return tmp_path / "study.toml"


def test_run_report_and_predict(cli, study, tmp_path):
    out = tmp_path / "out"
    code, table, progress = cli("run", study, "--out", out)
    assert (code, "did-not-fit" in table, "trained in" in progress) == (0, True, True)
    table, next_step = table.split("To train on where it did not fit: ")
    assert next_step.endswith("--set train.max_steps=24\n")
    assert cli("report", out)[:2] == (0, table)
    assert json.loads(cli("report", out, "--json")[1]) == json.loads(
        (out / "summary.json").read_text()
    )

    (run,) = out.glob("runs/*")
    code, text, _ = cli("predict", run, "123+12=")
    assert (code, "target  244335\n" in text, "^" in text) == (0, True, True)
    answer = json.loads(cli("predict", run, "123 + 12", "--json")[1])
    assert (answer["target"], len(answer["answer"]), answer["split"]) == ("244335", 6, "id")
    code, _, error = cli("predict", out, "1+1=")
    assert (code, str(run) in error) == (2, True)


def test_the_verdicts_are_printed_before_the_figures_are_drawn(cli, study, tmp_path, monkeypatch):
    def draw(*arguments):
        print("drawing", file=output)
        return []

    output = sys.stdout
    monkeypatch.setattr("outrange.report.build.draw_task", draw)
    before, after = cli("run", study, "--out", tmp_path / "out")[1].split("drawing\n")
    assert "did-not-fit" in before
    assert after.startswith(f"Report: {tmp_path / 'out/report.html'}\nTo train on ")


def test_a_dry_run_writes_nothing_and_counts_what_is_left(cli, study, tmp_path):
    arguments = ("run", study, "--out", tmp_path / "out")
    code, text, _ = cli(*arguments, "--dry-run")
    assert (code, "transformer" in text, (tmp_path / "out").exists()) == (0, True, False)
    cli(*arguments)
    (group,) = json.loads(cli(*arguments, "--dry-run", "--json", "--set=seeds=[0,1,2]")[1])[
        "groups"
    ]
    assert (group["runs"], group["to_train"], group["examples"]) == (3, 2, 48)
    assert group["seconds"] > 0


def test_a_failed_run_exits_1(cli, study, tmp_path):
    failing = "--set=models=[{name='user_code:FailsInTraining'}]"
    code, _, error = cli("run", study, "--out", tmp_path / "out", failing)
    assert (code, "out of luck" in error, "Traceback" in error) == (1, True, False)


def test_a_folder_that_cannot_be_written_is_refused(cli, study):
    code, _, error = cli("run", study, "--out", study / "out")
    assert code == 2
    assert "cannot write to" in error
    assert "Choose another folder with --out" in error


def test_others_files_are_not_replaced(cli, study, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    (tmp_path / "runs").mkdir()  # as TensorBoard leaves one
    assert cli("run", study, "--out", tmp_path)[0] == 2
    cli("run", study, "--out", tmp_path / "out")
    assert cli("report", tmp_path / "out", "--out", tmp_path)[0] == 2
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize("kind", ["studies", "tasks", "models", "mixers"])
def test_list(cli, kind):
    entries = json.loads(cli("list", kind, "--json")[1])
    assert entries
    for entry in entries:
        assert entry["description"] in cli("list", kind)[1]
        assert f'name = "{entry["name"]}"' in cli("show", entry["name"])[1]


def test_samples_can_be_scored(cli, tmp_path):
    rule = "--set=rule=convolution"
    lines = [
        line
        for split in ("id", "hollow", "far")
        for line in cli("sample", "coper", "--split", split, "-n", 12, "--seed", 2, rule)[1].split(
            "\n"
        )
    ]
    rows = [json.loads(line) for line in lines if line]
    assert [list(row) for row in rows] == [["input", "target", "p1", "p2"]] * 36
    file = tmp_path / "right.jsonl"
    file.write_text("\n".join(json.dumps({**row, "pred": row["target"]}) for row in rows))
    assert "generalizes; on far: generalizes" in cli("score", "coper", file, rule)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run quickstrat --out x", "Did you mean 'quickstart'?"),
        ("run absent.toml --out x", "cannot read absent.toml"),
        ("run quickstart", "Name one with --out"),
        ("run quickstart --out x --size huge", "unknown size 'huge'"),
        ("run quickstart --out x --device cuda:99", "not available here"),
        ("report .", "not a study folder"),
        ("predict . 1+1=", "is not a run"),
        ("list things", "Choose from: studies, tasks, models"),
        ("show nothing", "unknown name"),
        ("sample coper --split test", "unknown split 'test'"),
        ("sample coper -n 0", "Ask for 1 to"),
        ("sample coper --set modulus=1", "modulus cannot hold 1"),
        ("score coper .", "cannot read"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    code, out, error = cli(*arguments.split())
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        ("--help", {"torch", "numpy", "pydantic"}),
        ("list studies", {"torch"}),
        ("list models", {"torch"}),
        ("sample coper", {"torch"}),
        ("score coper one.csv", {"torch"}),
    ],
)
def test_light_commands_import_nothing_heavy(tmp_path, arguments, heavy):
    (tmp_path / "one.csv").write_text("input,target,pred\n12+34=,4646,4646")
    traced = [sys.executable, "-X", "importtime", "-m", "outrange", *arguments.split()]
    log = subprocess.run(traced, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & heavy


def test_version():
    assert run_command("--version").stdout.strip() == outrange.__version__


def test_every_export_exists():
    assert [getattr(outrange, name).__name__ for name in outrange.__all__] == outrange.__all__
