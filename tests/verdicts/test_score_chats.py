"""Whole chats and other leftovers of a script in a file of predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import outrange
from outrange import InputError

SPLITS = {"coper": ["id", "hollow"], "copy": ["id", "41-50"], "parity-check": ["id", "41-100"]}
CHATML = "<|im_start|>user\n{0}<|im_end|>\n<|im_start|>assistant\n{1}<|im_end|>\n"


def scored(folder, task, form, is_right=True, **columns):
    rows = []
    for split in SPLITS[task]:
        for example in outrange.sample(task, split, 20, 0):
            right = example.target.removesuffix(" <end>")
            answer = right if is_right or split == "id" else "10"[right[0] == "1"] + right[1:]
            pred = form.format(example.input, answer, right)
            rows.append({"input": example.input, "target": example.target, "pred": pred} | columns)
    pd.DataFrame(rows).to_csv(folder / "rows.csv", index=False)
    return outrange.score(task, folder / "rows.csv")


@pytest.mark.parametrize("task", SPLITS)
@pytest.mark.parametrize(
    "form",
    [
        CHATML,
        CHATML.format("1 1 =", "1 1") + CHATML,
        CHATML + CHATML.format("7 7 =", "{2}"),  # the model ran on
        "user\n{0}\nassistant\n{1}",
        "<s>[INST] {0} [/INST] {1}</s>",
        "<|start_header_id|>user<|end_header_id|>\n\n{0}<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n{1}<|eot_id|>",
        "<start_of_turn>user\n{0}<end_of_turn>\n<start_of_turn>model\n{1}<end_of_turn>",
        "<|assistant|>\n{1}",
        "<|channel|>analysis<|message|>The answer is {2}<|end|>"
        "<|start|>assistant<|channel|>final<|message|>{1}<|return|>",
    ],
)
def test_right_answers_count_and_wrong_ones_stay_wrong(tmp_path, task, form):
    for is_right in True, False:
        found = scored(tmp_path, task, form, is_right)
        assert [split["exact_match"] for split in found.splits.values()] == [1, is_right]
        assert found.warnings


def test_a_chat_of_an_unknown_form_gets_no_verdict(tmp_path):
    with pytest.raises(InputError, match="verdict depends on them"):
        scored(tmp_path, "copy", "<|human|>{0}<|end|><|bot|>{1}<|end|>")


def test_a_leading_sign_gets_no_verdict_since_a_model_that_repeats_its_input_writes_the_same(
    tmp_path,
):
    with pytest.raises(InputError, match="verdict depends on them"):
        scored(tmp_path, "copy", "= {1}")


FILES = Path(__file__).parents[1] / "cases" / "files"
LENGTHS = {"train_lengths": [5, 8], "test_lengths": [[11, 14]]}


def rows_of(name):
    return list(map(json.loads, (FILES / f"score-{name}.jsonl").read_text().splitlines()))


def assert_memorized(found):
    scores = [(split["n"], split["exact_match"]) for split in found.splits.values()]
    assert (found.verdict, scores) == ("memorized", [(20, 1), (20, 0.2)])


@pytest.mark.parametrize(
    ("name", "task", "said"),
    [
        ("fine-tuner", "copy", "The input was taken from a chat's prompt in 40 rows"),
        ("channels", "reverse", "The text of the final channel was taken in 40 rows"),
        ("batch-replies", "copy", "'response' was read as pred"),
    ],
)
def test_other_programs_files_however_they_are_saved(tmp_path, name, task, said):
    rows, csv = rows_of(name), tmp_path / "rows.csv"
    frame = pd.DataFrame(rows)
    frame.to_parquet(tmp_path / "rows.parquet")
    flat = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, dict) else cell)
    flat.to_csv(csv, sep=";", lineterminator="\r\n", encoding="utf-8-sig")
    for table in FILES / f"score-{name}.jsonl", csv, tmp_path / "rows.parquet", rows, frame:
        assert_memorized(found := outrange.score(task, table, LENGTHS))
        assert said in " ".join(found.warnings)


@pytest.mark.parametrize(
    "prompt",
    [
        CHATML.format("1 1 =", "1 1") + "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        "system\n\nHelp the user\nuser\n\n{}assistant\n\n",
        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>assistant",
        "<s>[INST] <<SYS>>\nCopy.\n<</SYS>>\n\n{} [/INST]",
        "<start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
        "Human: {}\nAssistant:",
        None,
    ],
)
def test_the_input_is_found_in_other_prompts(prompt):
    rows = rows_of("fine-tuner")
    for row in rows:
        asked = row["prompt"].split("\n")[1]
        row["prompt"] = prompt.format(asked) if prompt else [{"role": "user", "content": asked}]
    assert_memorized(outrange.score("copy", rows, LENGTHS))


@pytest.mark.parametrize(
    "reply",
    [
        lambda text: {"choices": [{"text": text}]},
        lambda text: [{"role": "user", "content": "1"}, {"role": "assistant", "content": text}],
        lambda text: {"role": "assistant", "content": [{"thinking": "1"}, {"text": text}]},
        lambda text: np.array(text.split(), int),
        lambda text: tuple(text.split()),
    ],
)
def test_other_replies_and_arrays_in_a_dataframe(reply):
    frame = pd.DataFrame(rows_of("fine-tuner")).set_index("prompt")
    frame["predict"] = frame["predict"].map(reply)
    assert_memorized(outrange.score("copy", frame, LENGTHS))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ({"body": {"error": {"message": "Busy"}}}, "row 3: .* holds response.body.error.message"),
        ({"choices": [{"text": "1"}, {"text": "2"}]}, "row 3: the reply holds 2 answers"),
        (float("nan"), "row 3: 'response' is missing"),
    ],
)
def test_a_reply_without_one_answer_is_refused(cell, cause):
    rows = rows_of("batch-replies")
    rows[2]["response"] = cell
    for table in rows, pd.DataFrame(rows):
        with pytest.raises(InputError, match=cause):
            outrange.score("copy", table, LENGTHS)


@pytest.mark.parametrize("table", [{"input": ["1 ="]}, [("1 =", "1", "1")], None])
def test_what_is_no_table_is_refused(table):
    with pytest.raises(InputError, match=r"Give a (path|dict)"):
        outrange.score("copy", table)


def test_the_manuals_rows_are_scored(capsys):
    page = (Path(__file__).parents[2] / "docs/how-to/scoring.md").read_text(encoding="utf-8")
    exec(page.partition("need no file:\n\n```python\n")[2].partition("```")[0], {})
    assert capsys.readouterr().out == "generalizes\n"


def test_an_analysis_that_never_ended_is_no_answer(tmp_path):
    assert scored(tmp_path, "copy", "analysisSo the answer is {1}").verdict == "did-not-fit"


def test_a_model_that_stops_at_once_did_not_fit(tmp_path):
    assert scored(tmp_path, "copy", "{0}</s><pad>").verdict == "did-not-fit"


def test_an_empty_column_of_generated_answers_is_no_column(tmp_path):
    assert scored(tmp_path, "coper", "{1}", generated=None) == scored(tmp_path, "coper", "{1}")
