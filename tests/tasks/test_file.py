"""The task `file`: reading a user's dataset, its splits, and the runs that rest on it."""

import gzip
import json
import pickle
import shutil
from hashlib import sha256
from itertools import islice, product
from pathlib import Path

import pandas as pd
import pytest
import torch

import outrange
from helpers import objective_of, small_setup
from outrange import InputError
from outrange.core.prompts import Prompter
from outrange.engine.data import training_examples
from outrange.runs.components import Component
from outrange.studies.plan import check_study
from outrange.tasks.base import default_tests

pytestmark = pytest.mark.usefixtures("no_figures")
OPTIONS = {"train": "train.jsonl", "test": {"long": "test.jsonl"}}
STUDY = """
name = "own"
seeds = [0]
tasks = [{ name = "file", train = "train.jsonl", test = { long = "test.jsonl" } }]
models = [{ name = "lstm", width = 8, layers = 1 }]
train = { steps = 2, batch_size = 4 }
eval = { examples = 3, curve_points = 1 }
"""


def reversals(*lengths):
    return [(" ".join(w), " ".join(w[::-1])) for n in lengths for w in product("abc", repeat=n)]


TRAIN, TEST = reversals(1, 2, 3, 4), reversals(5)[::9]


def write(name, rows):
    lines = (json.dumps({"input": given, "target": target}) + "\n" for given, target in rows)
    Path(name).write_text("".join(lines))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write("train.jsonl", TRAIN)
    write("test.jsonl", TEST)
    Path("study.toml").write_text(STUDY)


def task_of(**options):
    return outrange.make_task("file", OPTIONS | options)


def rows_of(task, split):
    examples = task.sample(split, 10_000, 0)
    return [(e.input.removesuffix(" ="), e.target.removesuffix(" <end>")) for e in examples]


def train(study="study.toml"):
    before = set(Path("out/runs").glob("*"))
    outrange.run_study(study, out="out")
    summary = json.loads(Path("out/summary.json").read_text())
    return set(Path("out/runs").glob("*")) - before, summary


def frame():
    return pd.DataFrame(TRAIN, columns=["input", "target"])


SCAN = "".join(f"IN: {given} OUT: {target}\r\n" for given, target in TRAIN)
SAVED = {
    "rows.csv": lambda path: frame().to_csv(path),
    "rows.tsv.gz": lambda path: frame().to_csv(path, sep="\t", index=False),
    "rows.jsonl.xz": lambda path: frame().to_json(path, orient="records", lines=True),
    "rows.parquet": lambda path: frame().to_parquet(path),
    "tokens.parquet": lambda path: frame().map(str.split).to_parquet(path),
    "bytes.parquet": lambda path: frame().map(str.encode).assign(image=b"\xff").to_parquet(path),
    "tokens.jsonl": lambda path: write(path, [(a.split(), b.split()) for a, b in TRAIN]),
    "spaced.jsonl": lambda path: write(path, [(a.replace(" ", "  "), f" {b}\n") for a, b in TRAIN]),
    "marked.jsonl": lambda path: write(path, [(a + " =", b + " <end>") for a, b in TRAIN]),
    "scan.txt.gz": lambda path: Path(path).write_bytes(gzip.compress(SCAN.encode("utf-8-sig"))),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_splits(name):
    SAVED[name](name)
    for split in "train", "val", "id":
        assert rows_of(task_of(train=name), split) == rows_of(task_of(), split)


def test_other_columns_and_characters_with_their_leading_zeros():
    Path("sums.csv").write_text("Sum,Question\n" + "".join(f"0{n},0+0{n}\n" for n in range(30)))
    task = task_of(train="sums.csv", test={}, input_column="Question", target_column="sum")
    example = task.solve("0+07")
    assert (example.input, example.target, len(example.answer)) == ("0+07=", "07␃", 3)
    assert len(task_of(tokens="characters").solve("a b").prompt) == 4


def test_an_accent_is_the_same_symbol_however_it_was_saved():
    write("train.jsonl", [(given, "\u00e9") for given, _ in TRAIN])
    write("test.jsonl", [("a a a a a", "e\u0301")])
    task = task_of()
    assert (rows_of(task, "long"), task.remark) == ([("a a a a a", "\u00e9")], "")


def test_held_out_inputs_are_never_trained_on_though_rows_repeat():
    write("train.jsonl", TRAIN * 3)
    rest, val, inside = (rows_of(task_of(), split) for split in ("train", "val", "id"))
    assert (len(rest), len(val), len(inside)) == (96 * 3, 12, 12)
    assert sorted([*set(rest), *val, *inside]) == sorted(TRAIN)
    assert len(rows_of(task_of(held_out=5), "id")) == 5


def test_files_for_val_and_id_leave_training_whole():
    write("val.jsonl", TEST[:5])
    task = task_of(val="val.jsonl", test={"id": "test.jsonl"})
    assert (rows_of(task, "train"), rows_of(task, "id")) == (TRAIN, TEST)
    assert (sorted(rows_of(task, "val")), task.outside_splits) == (TEST[:5], ())


@pytest.mark.parametrize(("options", "size"), [({}, 96), ({"train_examples": 20}, 20)])
def test_an_epoch_has_each_row_once(options, size):
    task = task_of(**options)
    inputs = [example.input for example in islice(training_examples(task, 0), 2 * size)]
    assert len(set(inputs[:size])) == len(set(inputs[size:])) == len(set(inputs)) == size


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"input": "a", "target": "b"}\n\n{"input": "a"}', "line 3: 'target' is miss"),
        ("a.jsonl", '{"input": "a", "target": "b"}\n{"input": "a",', "line 2: not valid JSON"),
        ("a.jsonl", '{"input": "a", "target": [["b"]]}', "line 1: 'target' holds [["),
        ("a.jsonl", '{"input": "\\ud800", "target": "b"}', "line 1: 'input' holds half"),
        ("a.csv", "input,target\na,b\nb,\n", "line 3: 'target' is empty"),
        ("a.csv", "input,target\na,b <end> c\n", "line 2: the target goes on after"),
        ("a.csv", "input,target\na," + "b" * 100_001, "line 2: 'target' is longer than the limit"),
        ("a.tsv", "a\tb\nc\td\n", "has no rows with the columns 'input' and 'target'"),
        ("a.txt", "IN: a OUT: b\nIN: a b\n", "line 2: it is unlike the others"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_of_a_test_file_is_refused_before_training(name, text, cause, cli):
    Path(name).write_text(text)
    Path("study.toml").write_text(STUDY.replace("test.jsonl", name))
    code, _, errors = cli("run", "study.toml", "--out", "out")
    assert (code, list(Path().glob("out/runs/*"))) == (2, [])
    assert name in errors
    assert cause in " ".join(errors.split())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"train": "absent.csv"}, "there is no file .*absent.csv"),
        ({"test": {"val": "test.jsonl"}}, "cannot be named 'val'"),
        ({"target_column": "Input"}, "Name two columns"),
        ({"train": "few.jsonl"}, r"too few different inputs \(2\)"),
        ({"digests": {"train": "0"}}, "its digest differs"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    write("few.jsonl", TRAIN[:2] * 9)
    with pytest.raises(InputError, match=cause):
        task_of(**options).sample("train", 1, 0)


def test_each_test_row_is_scored_once_and_a_changed_file_leaves_nothing_stale(tmp_path):
    def scored():
        table = outrange.examples_frame("out")
        return table[table["split"] == "long"]["input"].tolist()

    assert len(train()[0]) == 1
    assert scored() == [f"{given} =" for given, _ in TEST]

    write("test.jsonl", [*TEST[1:], TEST[1]])
    assert train()[0] == set()
    assert scored() == [f"{given} =" for given, _ in TEST[1:]]

    moved = Path(shutil.copytree(".", tmp_path / "moved", ignore=lambda *_: ["out"]))
    assert train(moved / "study.toml")[0] == set()

    write("train.jsonl", [("a", "b"), *TRAIN[1:]])
    assert len(train()[0]) == 1
    shared = (path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert not any(str(tmp_path).encode() in content for content in shared)


def test_only_what_training_reads_names_a_run():
    def name(**options):
        return task_of(**options).options.values_in_run_name()

    assert name() == name(test={}) == name(test={"other": "train.jsonl"})
    assert name() != name(test={"id": "test.jsonl"}) == name(test={"id": "train.jsonl"})
    assert name() != name(val="test.jsonl") != name(val="train.jsonl")


def test_a_worker_refuses_a_file_that_was_edited_after_its_run_was_named():
    sent = pickle.dumps(Component.resolve("task", "file", OPTIONS, Path.cwd()))
    write("train.jsonl", TRAIN[1:])
    part = pickle.loads(sent)
    with pytest.raises(InputError, match="its digest differs"):
        part.kind(part.options).sample("train", 1, 0)


def test_a_run_answers_any_input_with_or_without_its_files(tmp_path, cli):
    (run,), _ = train()
    run = shutil.copytree(run, tmp_path / "copy")
    known = outrange.predict(run, TEST[3][0])
    assert (known.target, known.split, known.correct) == (f"{TEST[3][1]} <end>", "long", False)
    new = outrange.predict(run, "a b new c a b")
    assert (new.target, new.split, new.correct, new.scores) == ("", None, None, {})

    write("train.jsonl", [(f"{given} z", target) for given, target in TRAIN])
    assert outrange.predict(run, "a b new c a b") == new
    for name in "train.jsonl", "test.jsonl":
        Path(name).unlink()
    assert outrange.predict(run, TEST[3][0]).answer.startswith(known.answer)
    assert len(outrange.load(run).task.example_source.trial_examples(3)) == 3
    code, output, _ = cli("predict", run, "a b new c a b")
    assert (code, output.splitlines()[-1]) == (0, f"answer  {new.answer}")
    assert "wrong" not in output


def test_overlap_and_unseen_symbols_are_reported(cli):
    trained = rows_of(task_of(), "train")
    write("test.jsonl", [*trained[:5], ("a d", "a"), ("a a a a a", "e"), *TEST[1:14]])
    Path("study.toml").write_text(STUDY.replace("steps = 2,", "steps = 24,"))
    code, output, _ = cli("run", "study.toml", "--out", "out")
    text = " ".join(output.split())
    assert code == 0
    assert "25.0% of the long inputs were in the training set" in text
    assert "On long, 2 of 20 rows hold a symbol that training never shows, such as 'd'." in text


def test_a_split_that_may_lie_in_the_training_range_is_pointed_out():
    assert task_of().remark == task_of(test={"id": "train.jsonl"}).remark == ""
    assert "No row of same is longer" in task_of(test={"same": "train.jsonl"}).remark


def predictions(task, is_right):
    rows = [row for split in default_tests(task) for row in rows_of(task, split)]
    table = [(a, b, b if is_right(a) else "a") for a, b in rows]
    pd.DataFrame(table, columns=["input", "target", "pred"]).to_csv("preds.csv")
    return "preds.csv"


def test_score_judges_predictions_and_says_how_far_they_hold():
    file = predictions(task_of(), lambda given: True)
    scored = outrange.score("file", file, OPTIONS)
    assert (scored.verdict, scored.holds_to, scored.splits["long"]["n"]) == ("generalizes", 5, 27)
    file = predictions(task_of(), lambda given: len(given.split()) < 5)
    assert outrange.score("file", file, OPTIONS).verdict == "memorized"
    write("test.jsonl", TEST[1:])
    with pytest.raises(InputError, match="line 14: the input is in none of the task's files"):
        outrange.score("file", file, OPTIONS)


def test_a_repeated_test_input_counts_once():
    write("test.jsonl", TEST[:2] * 150)
    (group,) = train()[1]["groups"]
    notes = " ".join(group["notes"])
    assert "leaves out long: too few examples (2," in notes
    assert "long has 2 different inputs in 300 rows" in notes
    scored = outrange.score("file", predictions(task_of(), lambda given: True), OPTIONS)
    assert scored.verdict == "uninformative"

    write("test.jsonl", [(given.replace(" ", " " * n), b) for n in (1, 2) for given, b in TEST])
    assert rows_of(task_of(test={"id": "test.jsonl"}), "id") == TEST


def test_a_file_named_far_is_an_outside_split_like_any_other():
    options = OPTIONS | {"test": {"far": "test.jsonl"}}
    file = predictions(task_of(**options), lambda given: len(given.split()) < 5)
    scored = outrange.score("file", file, options)
    assert (list(scored.splits), scored.verdict) == (["id", "far"], "memorized")
    assert scored.far_verdict is None
    assert [note for note in scored.notes if "ladder of lengths" not in note] == []


@pytest.mark.parametrize("spell", [str, "Answer:  e\u0301 {}".format])
def test_score_accepts_a_datasets_own_targets_beside_exported_rows(spell):
    write("test.jsonl", own := [(given, spell(target)) for given, target in TEST])
    inside = [(e.input, e.target, e.target) for e in task_of().sample("id", 99, 0)]
    outside = [(*row, tidy) for row, (_, tidy) in zip(own, rows_of(task_of(), "long"), strict=True)]
    pd.DataFrame(inside + outside, columns=["input", "target", "pred"]).to_csv("preds.csv")
    scored = outrange.score("file", "preds.csv", OPTIONS)
    assert (scored.verdict, scored.splits["long"]["exact_match"]) == ("generalizes", 1)


@pytest.mark.parametrize("question", ["add {} to {}", "What is {}+{}?"])
def test_numbers_that_became_one_token_are_pointed_out(question):
    for name, first in ("train.jsonl", 100), ("test.jsonl", 50_000):
        write(name, [(question.format(n, 7), str(n + 7)) for n in range(first, first + 90)])
    assert "Each whole number became one token" in task_of().remark
    assert 'tokens = "characters"' in task_of().remark
    assert "name it id" not in task_of().remark
    assert task_of(tokens="characters").remark == ""


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("test.jsonl", ("a " * 49_000, "a"), "test.jsonl: line 3: 'input' has 49,000 tokens"),
        ("train.jsonl", ("d", "a " * 8193), "train.jsonl: line 3: 'target' has 8,193 tokens"),
    ],
    ids=["test", "train"],
)
def test_a_very_long_row_is_refused_before_training(name, row, cause):
    write(name, [*TRAIN[:2], row, *TRAIN[2:]])
    with pytest.raises(InputError, match=cause):
        outrange.run_study("study.toml", out="out")
    assert not list(Path().glob("out/runs/*"))
    raised = task_of(max_tokens=50_000)
    assert max(map(raised.longest, raised.splits)) > 8192
    assert raised.options.values_in_test_name() == task_of().options.values_in_test_name()


def test_only_a_file_that_was_misread_names_new_runs():
    def keeps_name(name):
        options = task_of(train=name).options
        return options.values_in_run_name()["train"] == sha256(Path(name).read_bytes()).hexdigest()

    Path("dashes.txt").write_text("input|target\n+|+\n---|+\n-|-\n")
    Path("table.md").write_text("|input|target|\n|---|---|\n|a|b|\n")
    for name in "bytes.parquet", "rows.parquet":
        SAVED[name](name)
    names = "dashes.txt", "bytes.parquet", "table.md", "rows.parquet", "train.jsonl"
    assert list(map(keeps_name, names)) == [False, False, True, True, True]


def test_a_dataset_whose_rule_is_to_copy_gets_a_verdict():
    for name, rows in ("train.jsonl", TRAIN), ("test.jsonl", TEST):
        write(name, [(given, given) for given, _ in rows])
    file = predictions(task_of(), lambda given: True)
    assert outrange.score("file", file, OPTIONS).verdict == "generalizes"


def test_remembering_the_training_file_does_not_generalize():
    trained = rows_of(task_of(), "train")
    write("test.jsonl", [*trained[-57:], *TEST[:3]])
    file = predictions(task_of(), lambda given: len(given.split()) < 5)
    scored = outrange.score("file", file, OPTIONS)
    assert (scored.splits["long"]["exact_match"], scored.skill["long"]) == (0.95, 0)
    assert scored.verdict == "uninformative"
    assert "95.0% of the inputs were trained on" in " ".join(scored.notes)


def test_an_export_has_every_row_and_reads_back():
    write("test.jsonl", many := reversals(7))
    outrange.export("file", "ex", "parquet", options=OPTIONS)
    again = task_of(train="ex/train.parquet", val="ex/val.parquet", test={"id": "ex/long.parquet"})
    assert rows_of(again, "id") == many
    assert rows_of(again, "train") == rows_of(task_of(), "train")


def test_scans_length_split(outside_data):
    files = {part: outside_data / f"scan/tasks_{part}_length.txt.gz" for part in ("train", "test")}
    task = task_of(train=files["train"], test={"length": files["test"]})
    sizes = {split: task.example_source.size(split) for split in task.splits}
    assert sizes == {"train": 14_990, "val": 1000, "id": 1000, "length": 3920}
    assert (len(task.vocabulary), task.length_axis, task.remark) == (22, "target_length", "")
    assert task.solve("jump left").target == "I_TURN_LEFT I_JUMP <end>"


def checked(val, **more):
    write("val.jsonl", val)
    study = {"tasks": [{"name": "file", **OPTIONS, "val": "val.jsonl"}], "models": ["lstm"]}
    return check_study(study | more, "small", {}, "cpu", None, False)


@pytest.mark.parametrize(
    "steering",
    [
        {"tune": {"train.learning_rate": [0.1, 0.01]}},
        {"train": {"stop_check_steps": 5}},
        {"train": {"curriculum": "accuracy"}},
    ],
)
def test_an_outside_split_cannot_steer_training_as_val(steering):
    with pytest.raises(InputError, match="val holds 27 inputs of long, and training is tuned"):
        checked(TEST, **steering)
    with pytest.raises(InputError, match="val holds 9 rows as long as the outside splits'"):
        checked(TRAIN[:20] + reversals(6)[:9], **steering)
    assert checked(TRAIN[:20] + reversals(6)[:1], **steering).groups


def test_any_val_will_do_where_it_steers_nothing():
    assert checked(TEST).groups


def test_starting_weights_reach_a_split_by_other_rows_of_its_length():
    write("longer.jsonl", reversals(7)[:9])
    task = task_of(test={"long": "test.jsonl", "longer": "longer.jsonl"})
    write("earlier.jsonl", [("a a a a", "a"), ("a b c a b c", "c b a c b a")])
    earlier = task_of(train="earlier.jsonl", val="train.jsonl", test={"id": "train.jsonl"})
    reached = [
        task.example_source.splits_reached(example) for example in earlier.sample("train", 2, 0)
    ]
    assert [splits & {"long", "longer"} for splits in reached] == [set(), {"long"}]


@pytest.mark.parametrize(("words", "rows"), [(20, 40), (1, 600)])
def test_a_pass_is_sized_by_its_logits(words, rows):
    names = [f"w{n}" for n in range(60_000)]
    write("train.jsonl", [(names[n : n + 20], ["w0"]) for n in range(0, len(names), 20)])
    write("test.jsonl", [([name], [name] * words) for name in names[:rows]])
    options = {"train": "train.jsonl", "val": "test.jsonl", "test": {"id": "test.jsonl"}}
    small = {"width": 2, "heads": 1}
    objective = objective_of(small_setup(options=small, task=options, task_name="file"))
    examples, logits = objective.task.sample("id", rows, 0), []
    objective.model.head.register_forward_hook(lambda _, __, out: logits.append(out.numel()))
    with torch.no_grad():
        assert len(objective.predict(examples, generated=False)) == rows
    assert sum(logits) > 2**25 >= max(logits)
    assert 8 * 60_000 * objective.token_limit <= 1.5e9


def test_a_language_model_can_answer_an_input_that_is_in_no_file():
    task = task_of()
    prompter, asked = Prompter(task.vocabulary), task.solve("a b c a b c")
    assert not prompter.is_over(" c b a c b a", asked)
    assert prompter.token_limit(asked) > len(" c b a c b a")
    assert prompter.read(" c b a c b a\n", asked) == "c b a c b a <end>"
