"""Whole chats and other leftovers of a script in a file of predictions."""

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


def test_a_model_that_stops_at_once_did_not_fit(tmp_path):
    assert scored(tmp_path, "copy", "{0}</s><pad>").verdict == "did-not-fit"


def test_an_empty_column_of_generated_answers_is_no_column(tmp_path):
    assert scored(tmp_path, "coper", "{1}", generated=None) == scored(tmp_path, "coper", "{1}")
