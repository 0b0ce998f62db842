"""Datasets in the forms that people have, and the options that refusals offer for them."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import outrange
from outrange import InputError

FILES = Path(__file__).parents[1] / "cases" / "files"
ROWS = [("a b", "f ( a , b ) ; g"), ("", "f ( , ) ; 0"), ("1", "2"), ("b 07", "f ( b , 07 ) ; g")]
FRAME = pd.DataFrame(ROWS)
BY_NUMBER = {"input_column": 1, "target_column": 2}
PAIR = {"input": "a", "target": "b"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(train, **options):
    """Read all of a file as training rows."""
    files = {"train": train, "val": train, "test": {"id": train}}
    examples = outrange.make_task("file", files | options).sample("train", 999, 0)
    return [(e.input[:-1].strip(), re.sub(" <end>|␃", "", e.target)) for e in examples]


def lines(form, rows=ROWS):
    return "".join(form.format(*row) + "\n" for row in rows)


def json_lines(row):
    return "".join(json.dumps(row(*pair)) + "\n" for pair in ROWS)


def chat(*texts, roles=("system", "user", "assistant"), keys=("role", "content")):
    pairs = zip(roles[-len(texts) :], texts, strict=True)
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


def table(separator, **more):
    settings = {"header": False, "index": False, "lineterminator": "\n"} | more
    return FRAME.assign(note="x").to_csv(sep=separator, **settings)


FORMS = {
    **{f"parted by {sign!r}": (table(sign), BY_NUMBER) for sign in "\t,;|"},
    "with an index": (table(",", index=True), {"input_column": 2, "target_column": 3}),
    "with a header": (table(",", header=["Question", "Answer", "note"]), BY_NUMBER),
    "arrays": (json_lines(lambda a, b: [a, b]), BY_NUMBER),
    "one array": (json.dumps(ROWS, indent=1), BY_NUMBER),
    "a sign": ("# Sums\n\n" + lines("{} = {}"), {"pattern": "{input}={target}"}),
    "a frame": (lines("7. Q: {} A: {}$"), {"pattern": "{}. Q: {input} A: {target}$"}),
    "by turns": (lines("{}\n{}"), {"pattern": r"{input}\n{target}"}),
    "paragraphs": (lines("Q:{}\nA:{}\n"), {"pattern": "Q:{input}\nA:{target}"}),
    "nested": (
        json_lines(lambda a, b: {"translation": {"EN": a, "fr": [b]}}),
        {"input_column": "translation.en", "target_column": "translation.fr.1"},
    ),
    "messages": (json_lines(lambda a, b: {"messages": chat("Be brief.", a, b)}), {}),
    "ShareGPT": (
        json_lines(
            lambda a, b: {
                "conversations": chat(a, b, roles=("human", "gpt"), keys=("from", "value"))
            }
        ),
        {},
    ),
    "two chats": (
        json_lines(lambda a, b: {"prompt": chat(a, b)[:1], "completion": chat([{"text": b}])}),
        {"input_column": "prompt", "target_column": "completion"},
    ),
}
SAVINGS = [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-16")]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows_however_it_is_saved(form):
    text, options = FORMS[form]
    for end, encoding in SAVINGS:
        Path(encoding).write_text(text, encoding, newline=end)
        assert rows_of(encoding, **options) == ROWS


@pytest.mark.parametrize(("end", "encoding"), SAVINGS)
def test_two_files_match_line_for_line(end, encoding):
    Path("a").write_text(lines("{0}") + "\n\n", encoding, newline=end)
    Path("b").write_text(lines("{1}").rstrip(), "utf-8")
    assert rows_of(PAIR) == ROWS


def test_each_form_in_the_manual_is_read():
    page = (Path(__file__).parents[2] / "docs/how-to/own-dataset.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"(?s)ere is\s`([\w.]+)`:\s+```\w+\n(.*?)```", page):
        Path(name).write_text(text)
    section = page.partition("## Use a file as it is")[2].partition("\n## ")[0]
    studies = re.findall(r"(?s)```toml\n(.*?)```", section)
    assert len(studies) == 6
    for study in studies:
        (task,) = tomllib.loads(study)["tasks"]
        del task["name"]
        assert rows_of(**task) == [("walk twice", "WALK WALK")]


def test_parquet_by_number_and_with_chats():
    FRAME.rename(columns="c{}".format).to_parquet("a")
    pd.DataFrame({"messages": [chat(*row) for row in ROWS]}).to_parquet("b")
    assert rows_of("a", **BY_NUMBER) == rows_of("b") == ROWS


def test_booleans_are_spelled_as_in_json():
    Path("a").write_text(json_lines(lambda a, b: {"input": [a, False], "target": not a}))
    assert rows_of("a")[:2] == [("a b false", "false"), ("false", "true")]


def pasted(name):
    """Give the options that a file's refusal offers."""
    with pytest.raises(InputError) as refusal:
        rows_of(name)
    offered = re.findall(r'\w+ = (?:\{ .*? \}|".*?"|\d+)', str(refusal.value))
    assert "Give it a header" not in str(refusal.value)
    return {"train": name} | tomllib.loads("\n".join(offered[:2]))


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("parallel.src", ("flip k5 k1 k7 k2", "k2 k7 k1 k5")),
        ("plain-lines.txt", ("25*41", "1025")),
        ("no-header.tsv", ("the crab digs outside", "DIGS ( crab , outside )")),
    ],
)
def test_a_refusal_offers_the_option_that_reads_the_file(name, first):
    for path in FILES.glob("dataset-*"):
        shutil.copy(path, path.name)
    rows = rows_of(**pasted(f"dataset-{name}"))
    assert (rows[0], len(rows)) == (first, Path(f"dataset-{name}").read_text().count("\n"))


@pytest.mark.parametrize(
    "text",
    [
        json_lines(lambda a, b: {"id": 1, "translation": {"en": a, "fr": b}}),
        json_lines(lambda a, b: {"answer": b, "question": a}),
        json_lines(lambda a, b: {"instruction": a, "input": "", "output": b}),
        table(";", header=["sentence", "form", "note"]),
        FORMS["arrays"][0],
        lines("{} -> {}").replace(",", "").replace(";", ""),
    ],
    ids=range(6),
)
def test_other_refusals_offer_theirs(text):
    Path("a").write_text(text)
    assert [given for given, _ in rows_of(**pasted("a"))] == [given for given, _ in ROWS]


def test_brackets_are_not_taken_for_broken_json():
    Path("a").write_text("[ [ ]\t]\n[ ] [\t]\n")
    assert rows_of(**pasted("a")) == [("[ [ ]", "]"), ("[ ] [", "]")]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("x\ny\n", {"train": PAIR}, "a has 2 lines, and .*b has 3"),
        ("x\n", {"train": {"input": "a", "output": "b"}}, "a split is one file, or two as in"),
        ("x\n", {"test": PAIR}, "need the name of their split"),
        ("1=2\n3=4=5\n", {"pattern": "{input}={target}"}, "line 2: the input may be '3' or '3=4'"),
        ("1=2\n3\n", {"pattern": "{input}={target}"}, "line 2: '3' does not fit"),
        ("Title\n1\n2\n", {"pattern": "{input}\n{target}"}, "3 lines do not make whole rows"),
        ("1=2\n", {"pattern": "{input}={answer}"}, "needs {input} and {target}"),
        ("1=2\n", {"pattern": "{input}{target}"}, "nothing stands between"),
        ("1,2\n", {"input_column": 1}, "both .* by number"),
        ("1,2\n3,4\n5,6\n7,8\n1,000,9\n", BY_NUMBER, "line 5: it has more cells"),
        ("1\t2\n3\t4\n5\n", BY_NUMBER, "line 3: column 2 is missing"),
        ("1,5;2\n3,5;4\n", BY_NUMBER, "';' or ',' may part"),
        ('"a\t1\nb\t2\nc"\t3\n' + "d\t4\n" * 3, BY_NUMBER, "line 1: a quoted cell runs on"),
        (",1\n,2\n", BY_NUMBER, "every input in .* is empty"),
        ('{"input": null, "target": "a"}', {}, "'input' is missing"),
        ('{"instruction": "a", "input": "", "target": "a"}', {}, 'input_column = "instruction"'),
        (json.dumps({"messages": chat(None, "b")}), {}, "'messages' is no chat"),
        (json.dumps({"messages": chat("a", "b") * 2}), {}, "turns are: user, assistant, user"),
        (json_lines(lambda a, b: {"messages": chat(a, "Go.", b)}), {}, "line 2: its system"),
    ],
    ids=range(19),
)
def test_what_could_be_misread_is_refused(text, options, cause):
    Path("a").write_text(text)
    Path("b").write_text("1\n2\n3\n")
    with pytest.raises(InputError, match=cause):
        rows_of(**{"train": "a"} | options)


def test_an_empty_input_is_an_input_like_any_other():
    file = FILES / "dataset-empty-input.jsonl"
    options = {"train": file, "val": file, "test": {"id": file}}
    task = outrange.make_task("file", options)
    for spelled in "", "=":
        example = task.solve(spelled)
        assert (example.input, len(example.prompt), example.target) == ("=", 1, "even <end>")
        assert task.split_of(example) == "id"
    outrange.export("file", "out", options=options)
    assert rows_of("out/train.jsonl") == rows_of(file)


def test_a_run_is_named_by_both_files_and_by_its_pattern():
    def name(**options):
        return outrange.make_task("file", options).options.values_in_run_name()

    for file in "abc":
        Path(file).write_text("1=2" if file == "a" else "3=4")
    assert name(train=PAIR) == name(train={"input": "a", "target": "c"})
    assert name(train=PAIR) != name(train={"input": "b", "target": "a"})
    assert name(train=PAIR) != name(train={"input": "a", "target": "a"})
    patterns = "{input}={target}", "{target}={input}"
    assert name(train="a", pattern=patterns[0]) != name(train="a", pattern=patterns[1])
    assert "pattern" not in name(train="a")


def test_a_study_of_two_files_with_an_empty_input(tmp_path, no_figures):
    Path("data").mkdir()
    for name, sizes in ("train", range(30)), ("test", [0, *range(40, 50)]):
        Path(f"data/{name}.src").write_text("".join("x " * n + "\n" for n in sizes))
        Path(f"data/{name}.tgt").write_text("".join(f"{n % 2}\n" for n in sizes))
    Path("data/study.toml").write_text("""
        name = "pairs"
        seeds = [0]
        models = [{ name = "lstm", width = 8, layers = 1 }]
        train = { steps = 2, batch_size = 32 }
        eval = { curve_points = 1 }
        [[tasks]]
        name = "file"
        train = { input = "train.src", target = "train.tgt" }
        test.long = { input = "test.src", target = "test.tgt" }
    """)
    outrange.run_study("data/study.toml", out="out")
    (run,) = Path("out/runs").iterdir()
    answer = outrange.predict(run, "")
    assert (answer.target, answer.split) == ("0 <end>", "long")
    shared = (path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert not any(str(tmp_path).encode() in content for content in shared)
