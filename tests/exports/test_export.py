"""`outrange export`. benchmarks/harness_agreement.py puts its tasks through the real harness."""

import io
import json
import runpy
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import form_tasks
import pandas as pd
import pytest

import outrange
from helpers import SMALL_TASK
from outrange import InputError
from outrange.core.prompts import Prompter
from outrange.exports.tables import parquet

COPY = {"train_lengths": [2, 3], "test_lengths": [[4, 5]]}
OPTIONS = {"copy": COPY, "coper": SMALL_TASK}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_config(path):
    pairs = (line.split(": ", 1) for line in path.read_text().splitlines())
    return {key: value if value[0] == "!" else json.loads(value) for key, value in pairs}


def hook(folder, written):
    module, name = written.removeprefix("!function ").split(".")
    return runpy.run_path(str(folder / f"{module}.py"))[name]


@pytest.mark.parametrize(
    ("format", "read"),
    [("jsonl", read_lines), ("parquet", lambda path: pd.read_parquet(path).to_dict("records"))],
)
def test_files_hold_the_examples_that_a_run_gets(tmp_path, format, read):
    paths = outrange.export("coper", tmp_path, format, options=SMALL_TASK, seed=3)
    counts = {"train": 256, **dict.fromkeys(["val", "id", "hollow", "extrapolation"], 1000)}
    assert paths == [tmp_path / f"{split}.{format}" for split in counts]
    for path in paths:
        examples = outrange.sample("coper", path.stem, counts[path.stem], 3, SMALL_TASK)
        assert read(path) == [
            {"input": e.input, "target": e.target, **e.coordinates} for e in examples
        ]


def test_the_command_passes_on_its_options(cli, tmp_path):
    shared = ["coper", "--split", "far", "-n", 3, "--seed", 2, "--set", "cycles=1"]
    assert cli("export", *shared, "--out", tmp_path)[:2] == (0, f"{tmp_path / 'far.jsonl'}\n")
    assert (tmp_path / "far.jsonl").read_text() == cli("sample", *shared)[1]
    more = ["--format", "lm-eval", "--shots", 0, "--instruction", "Add.", "--name", "mine"]
    assert cli("export", *shared, *more, "--out", tmp_path)[0] == 0
    config = read_config(tmp_path / "mine_far.yaml")
    assert (config["tag"], config["num_fewshot"]) == ("mine", 0)
    assert read_lines(tmp_path / "mine_far.jsonl")[0]["preamble"] == "Add.\n"


@pytest.mark.parametrize("name", OPTIONS)
def test_the_harness_gets_the_parts_of_our_prompts_and_scores_as_we_do(tmp_path, monkeypatch, name):
    task = outrange.make_task(name, OPTIONS[name])
    settings = {"options": OPTIONS[name], "n": 4, "seed": 1, "shots": 2, "instruction": "{{ Go"}
    outrange.export(name, tmp_path / "made", "lm-eval", **settings)
    folder = (tmp_path / "made").rename(tmp_path / "moved")
    assert len(list(folder.glob("*.yaml"))) == {"copy": 2, "coper": 3}[name]
    config = read_config(folder / f"outrange_{name}_id.yaml")
    plain = SimpleNamespace(Dataset=SimpleNamespace(from_list=list), DatasetDict=dict)
    monkeypatch.setitem(sys.modules, "datasets", plain)
    data = hook(folder, config["custom_dataset"])(**config["dataset_kwargs"], **config["metadata"])
    score = hook(folder, config["process_results"])

    prompter, shots = Prompter(task.vocabulary, "{{ Go"), task.sample("train", 2, 1)
    question, answer = config["doc_to_text"], config["doc_to_target"]
    worked = "".join(
        doc[question] + config["target_delimiter"] + doc[answer] + config["fewshot_delimiter"]
        for doc in data[config["fewshot_split"]]
    )
    for doc, example in zip(data["test"], task.sample("id", 4, 1), strict=True):
        assert doc["preamble"] + worked + doc[question] == prompter.text(shots, example)
        right = doc[answer]
        assert score(doc, [f" {right}\nmore"]) == {"exact_match": 1, "generated_accuracy": 1}
        for reply in "", right[1:], right[:-1], f"{right} 1", f"x{right}":
            read = prompter.read(reply, example)
            ours = task.score(example, outrange.Prediction(read, read))
            assert score(doc, [reply]).items() <= ours.items()


def test_nothing_is_replaced_unasked(cli, tmp_path):
    command = ["export", "copy", "--out", tmp_path, "-n", 2, "--split", "val", "--split", "id"]
    assert cli(*command)[0] == cli(*command)[0] == 0
    (tmp_path / "val.jsonl").unlink()
    (tmp_path / "id.jsonl").write_text("mine")
    code, _, errors = cli(*command)
    assert (code, "--overwrite" in errors) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"id.jsonl": "mine"}
    assert cli(*command, "--overwrite")[0] == 0
    assert len(read_lines(tmp_path / "id.jsonl")) == 2


@pytest.mark.parametrize("format", ["jsonl", "parquet", "lm-eval"])
def test_the_same_export_again_is_accepted_and_another_is_not(tmp_path, format):
    def export(n, **more):
        return outrange.export("copy", tmp_path, format, splits=["id"], n=n, **more)

    before = {path: path.read_bytes() for path in export(3)}
    assert export(3) == list(before)
    for n in 2, 4:
        with pytest.raises(InputError, match="holds something else"):
            export(n)
    list(before)[-1].chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        export(4, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def own_task(tmp_path, body):
    (tmp_path / "own.py").write_text(
        "import dataclasses, pathlib, outrange\n"
        f"from outrange.tasks.periodic.sine import Sine\nclass Own(Sine):\n{body}"
    )
    return f"{tmp_path}/own.py:Own"


@pytest.mark.parametrize(
    ("midway", "cause", "left"),
    [
        ("raise outrange.InputError('it broke')", "it broke", {}),
        ("(OUT / 'val.jsonl').write_text('mine')", "holds something else", {"val.jsonl": "mine"}),
    ],
)
def test_a_fault_midway_leaves_no_file_and_replaces_none(tmp_path, midway, cause, left):
    body = (
        "    blocks = 0\n"
        "    def draw(self, split, count, rng):\n"
        "        self.blocks += (split, count) == ('id', 1024)\n"
        f"        OUT = pathlib.Path({str(tmp_path / 'out')!r})\n"
        f"        if self.blocks == 3:\n            {midway}\n"
        "        return super().draw(split, count, rng)\n"
    )
    with pytest.raises(InputError, match=cause):
        outrange.export(own_task(tmp_path, body), tmp_path / "out", splits=["val", "id"], n=2100)
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == left


@pytest.mark.parametrize("format", ["jsonl", "parquet", "lm-eval"])
def test_memory_does_not_grow_with_the_rows(tmp_path, format):
    options = {"train_range": [4, 4], "hollow": [], "cycles": 500}

    def peak(n):
        tracemalloc.start()
        outrange.export("coper", tmp_path / str(n), format, options=options, splits=["id"], n=n)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(3072) * 1.3 > peak(6144)
    if format == "parquet":
        targets = pd.read_parquet(tmp_path / "3072" / "id.parquet")["target"].tolist()
        assert targets == [e.target for e in outrange.sample("coper", "id", 3072, 0, options)]


def test_parquet_holds_coordinates_that_only_some_rows_have():
    rows = [
        {"input": "1", "target": "2", "x": 1},
        {"input": "3", "target": "4", "x": 0.5, "y": "a"},
    ]
    frame = pd.read_parquet(io.BytesIO(b"".join(parquet(rows))))
    assert (frame["x"].tolist(), frame["y"].isna().tolist()) == ([1, 0.5], [True, False])


@pytest.mark.parametrize("format", ["jsonl", "parquet", "lm-eval"])
def test_files_hold_no_path_of_this_machine(tmp_path, format):
    (tmp_path / "rule.py").write_text("def mine(a, b, cycle):\n    return a * b\n")
    task = own_task(tmp_path, "    pass\n")
    options = {"rule": f"{tmp_path}/rule.py:mine"}
    paths = outrange.export("coper", tmp_path / "a", format, options=options, splits=["id"], n=1)
    paths += outrange.export(task, tmp_path / "b", format, splits=["id"], n=1)
    assert not [path for path in paths if tmp_path.name.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "task",
    [
        kind
        for kind in vars(form_tasks).values()
        if isinstance(kind, type)
        and kind.__module__ == "form_tasks"
        and kind is not form_tasks.Words
    ],
)
def test_labels_at_any_positions_are_exported_and_scored(tmp_path, task):
    def is_right(rows):
        (tmp_path / "all.json").write_text(json.dumps(rows))
        return outrange.score(task, tmp_path / "all.json").splits["id"]["exact_match"] == 1

    (path,) = outrange.export(task, tmp_path, "parquet", splits=["id"], n=30)
    rows = json.loads(pd.read_parquet(path).to_json(orient="records"))
    assert is_right([{**row, "pred": row["target"]} for row in rows])
    assert not is_right([{**row, "pred": rows[0]["target"]} for row in rows])
    outrange.export(task, tmp_path, "lm-eval", splits=["id"], n=30, name="own")
    docs = read_lines(tmp_path / "own_id.jsonl")
    assert all(doc["question"].endswith("=") for doc in docs if "positions" in doc)
    assert is_right([{"doc": doc, "filtered_resps": [doc["answer"]]} for doc in docs])
    assert is_right([{**doc, "pred": f"{doc['question']} {doc['answer']}"} for doc in docs])


@pytest.mark.parametrize("format", ["jsonl", "lm-eval"])
def test_a_splits_name_writes_nothing_outside_the_folder(tmp_path, format):
    (tmp_path / "odd.py").write_text(
        "from outrange.tasks.periodic.sine import Sine\n"
        "class Odd(Sine):\n    outside_splits = ('../x',)\n"
        "    def _bounds(self, split):\n        return (10, 20) if split == '../x' else (0, 9)\n"
    )
    paths = outrange.export(f"{tmp_path}/odd.py:Odd", tmp_path / "out", format, n=1)
    assert any(path.name.endswith("___x.jsonl") for path in paths)
    assert {path.resolve().parent for path in paths} == {tmp_path / "out"}


@pytest.mark.parametrize(
    ("task", "format", "settings", "cause"),
    [
        ("copy", "jsonlines", {}, "Did you mean 'jsonl'"),
        ("copy", "jsonl", {"splits": ["id", "hollow"]}, "unknown split 'hollow'"),
        ("copy", "jsonl", {"n": 0}, "cannot draw 0 examples"),
        ("copy", "parquet", {"shots": 2}, "for the format lm-eval"),
        ("copy", "lm-eval", {"shots": -1}, "shots cannot hold -1"),
        ("copy", "lm-eval", {"options": {"train_examples": 4}}, "shots: the training set has only"),
        ("copy", "lm-eval", {"splits": ["train"]}, "train gives the shots"),
        ("copy", "lm-eval", {"name": "../x"}, "cannot name a task"),
        ("coper", "jsonl", {"options": {"hollow": []}}, "name the others with --split"),
        ("numeric", "lm-eval", {}, "lines of symbols"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(tmp_path, task, format, settings, cause):
    with pytest.raises(InputError, match=cause):
        outrange.export(task, tmp_path / "out", format, **settings)
    assert not list(tmp_path.iterdir())


def test_it_imports_neither_torch_nor_what_forecast_needs(tmp_path):
    arguments = ["export", "copy", "--format", "lm-eval", "-n", "1", "--out", tmp_path]
    traced = [sys.executable, "-X", "importtime", "-m", "outrange", *arguments]
    log = subprocess.run(traced, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert imported & {"numpy", "torch", "flint", "statsmodels"} == {"numpy"}


def test_the_harness_needs_no_outrange_to_score(tmp_path):
    outrange.export("copy", tmp_path, format="lm-eval", n=4)
    copied = [path.read_text() for path in tmp_path.rglob("*.py")]
    assert len(copied) == 2
    assert not [text for text in copied if "from outrange" in text or "import outrange" in text]
