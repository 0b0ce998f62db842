"""Answers as other programs write them: right ones count, wrong ones stay wrong, and it is said."""

import json
from pathlib import Path

import pytest

import outrange
from outrange import InputError
from outrange.tasks.base import default_tests

FILES = Path(__file__).parents[1] / "cases" / "files"
COPY = {"train_lengths": [5, 7], "test_lengths": [[9, 11]]}
OPTIONS = {"coper": {}, "copy": COPY}


def figures(scored, *metrics):
    return [round(split[metric], 4) for metric in metrics for split in scored.splits.values()]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("clean.jsonl", None),
        ("spaces.jsonl", "Spaces"),
        ("list-in-cell.csv", "brackets"),
        ("special-tokens.jsonl", "Special tokens"),
        ("prompt-echoed.jsonl", "repeated input"),
        ("column-prediction.csv", "'prediction' was read as pred"),
        ("column-output.jsonl", "'output' was read as pred"),
        ("think-block.jsonl", "think block"),
        ("boxed.jsonl", "text around"),
    ],
)
def test_each_form_gives_the_clean_scores(cli, name, said):
    code, out, errors = cli("score", "coper", FILES / f"score-{name}", "--json")
    scored = outrange.ScoredFile(**json.loads(out))
    assert (code, scored.verdict) == (0, "memorized")
    metrics = "n", "first_cycle_accuracy", "token_accuracy", "exact_match"
    assert figures(scored, *metrics) == [20, 20, 0.9155, 0.35, 0.9077, 0.275, 0.9, 0.2]
    assert said in errors if said else not errors


@pytest.mark.parametrize("name", ["zeros-lost.csv", "zeros-lost-in-pred.csv"])
def test_lost_zeros_are_named(name):
    with pytest.raises(InputError, match=r"line 2: .* leading zeros"):
        outrange.score("coper", FILES / f"score-{name}")


def test_padding_after_the_end():
    scored = outrange.score("copy", FILES / "score-padding-after-end.jsonl", COPY)
    assert scored.verdict == "memorized"
    assert figures(scored, "exact_match", "token_accuracy") == [0.9, 0.2, 0.9857, 0.9277]


def test_the_harness_samples_get_the_harness_scores():
    path = FILES / "score-harness-samples.jsonl"
    scored = outrange.score("copy", path, COPY)
    assert (scored.verdict, figures(scored, "n", "exact_match")) == (
        "memorized",
        [10, 10, 0.9, 0.2],
    )
    theirs = [json.loads(line)["generated_accuracy"] for line in path.read_text().splitlines()]
    assert sum(figures(scored, "generated_accuracy")) == pytest.approx(sum(theirs) / 10, abs=1e-3)


def test_the_answers_of_two_filters_are_not_pooled(tmp_path):
    options, path = {"train_lengths": [5, 8], "test_lengths": [[11, 14]]}, tmp_path / "one.jsonl"
    with pytest.raises(InputError, match=r"line 41: .*'any-digits' and .*'first-three'.* keep"):
        outrange.score("copy", FILES / "score-two-filters.jsonl", options)
    lines = (FILES / "score-two-filters.jsonl").read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if "any-digits" in line))
    scored = outrange.score("copy", path, options)
    assert (scored.verdict, figures(scored, "n", "exact_match")) == ("memorized", [20, 20, 1, 0.2])


def test_the_answers_of_two_models_are_not_pooled(tmp_path):
    (tmp_path / "a.csv").write_text("Model,input,target,pred\nbig,1 =,1,1\nsmall,1 =,1,0\n")
    with pytest.raises(InputError, match=r"line 3: .*'model' is 'big' and .*'small'"):
        outrange.score("parity", tmp_path / "a.csv")


def test_several_samples_are_not_one_long_answer():
    options = {"train_lengths": [5, 8], "test_lengths": [[11, 14]]}
    with pytest.raises(InputError, match="line 1: pred seems to hold 4 answers"):
        outrange.score("parity", FILES / "score-several-samples.jsonl", options)


def test_two_rows_give_no_verdict(case, cli):
    case(15)
    code, out, _ = cli("score", "coper", "rows.jsonl")
    assert code == 0
    assert all(words in out for words in (": uninformative", "too few", "hollow: not tested"))


@pytest.fixture
def score(tmp_path):
    """Of 30 rows in each split, with `write(input, answer)` as pred. A fifth may be made wrong."""

    def call(task, write, wrong=False, column="pred", options=None, **more):
        options = OPTIONS.get(task, {}) if options is None else options
        rule = outrange.make_task(task, options)
        examples = [e for split in default_tests(rule) for e in rule.sample(split, 30, 0)]
        lines = []
        for number, example in enumerate(examples):
            answer = example.target
            if wrong and number % 5 == 0:
                answer = ("2" if answer[0] == "1" else "1") + answer[1:]
            row = {**example.as_row(), column: write(example.input, answer)}
            lines.append(json.dumps(row))
        (tmp_path / "rows.jsonl").write_text("\n".join(lines))
        return outrange.score(task, tmp_path / "rows.jsonl", options, **more)

    return call


def bare(answer):
    return answer.removesuffix(" <end>")


@pytest.mark.parametrize("task", OPTIONS)
@pytest.mark.parametrize(
    "write",
    [
        lambda q, a: f"<s> {q} {a}<|im_end|>\n<|im_start|>user\n1",
        lambda q, a: f"[CLS] {a} [SEP] [PAD]",
        lambda q, a: f"<|begin_of_text|>{bare(a)}<|eot_id|>",
        lambda q, a: f"1+1=22\n{q}{bare(a)}\n2+2=44",
        lambda q, a: f"Is it \\boxed{{1}}?</think>**{bare(a)}**",
        lambda q, a: (
            f"First \\boxed{{1}}, but the final answer is $\\boxed{{\\text{{{bare(a)}}}}}$."
        ),
        lambda q, a: f"Let me see.\nFinal answer: {bare(a)}.",
        lambda q, a: f"The answer is 1. No, the answer is `{bare(a)}`",
        lambda q, a: f"<answer>\n{bare(a)}\n</answer>",
        lambda q, a: f"So:\n```text\n{bare(a)}\n```",
        lambda q, a: f"2 and 2 make 4\n#### {bare(a)}",
        lambda q, a: [int(digit) for digit in bare(a).replace(" ", "")],
        lambda q, a: f"tensor([{', '.join(bare(a).replace(' ', ''))}], device='cuda:0')",
        lambda q, a: "[" + " \n".join(bare(a).replace(" ", "")) + "]",
        lambda q, a: str(a.split()),
        lambda q, a: [a],
        lambda q, a: ",".join(bare(a).replace(" ", "")),
    ],
)
def test_other_forms_change_no_score(score, task, write):
    found = score(task, write, wrong=True)
    assert found.splits == score(task, lambda q, a: a, wrong=True).splits
    assert set(figures(found, "exact_match")) == {0.8}
    assert found.warnings


@pytest.mark.parametrize(
    ("task", "write"),
    [
        ("coper", lambda q, a: f"{a[:2]}<pad>{a[2:]}"),
        ("coper", lambda q, a: f"{a[:2]}</s>{a[2:]}"),
        ("coper", lambda q, a: f"<unk>{a}"),
        ("coper", lambda q, a: f"<think>\\boxed{{{a}}}"),
        ("coper", lambda q, a: f"<think>{a}</think>1"),
        ("coper", lambda q, a: f"\\boxed{{{a}}}, or rather \\boxed{{1}}"),
        ("coper", lambda q, a: f"1\n{a}"),
        ("coper", lambda q, a: [a, "1"]),
        ("coper", lambda q, a: f"It is not {a}"),
        ("coper", lambda q, a: f"-{a}"),
        ("copy", lambda q, a: f"{bare(a)} 1 <end>"),
        ("copy", lambda q, a: f"{bare(a)} 1"),
        ("copy", lambda q, a: f"{a[:2]}<end> {a[2:]}"),
        ("copy", lambda q, a: a.replace(" ", "", 1)),
        ("copy", lambda q, a: q),
    ],
)
def test_a_wrong_answer_that_holds_the_right_one_stays_wrong(score, task, write):
    found = score(task, write, force=True)
    assert set(figures(found, "exact_match")) == {0}
    assert found.warnings


@pytest.mark.parametrize(
    ("task", "write"),
    [
        ("parity", lambda q, a: str([bare(a)] * 2)),
        ("parity", lambda q, a: [f"\\boxed{{{bare(a)}}}"] * 2),
        ("copy", lambda q, a: [a, a]),
    ],
)
def test_other_lists_of_samples_are_refused(score, task, write):
    with pytest.raises(InputError, match="seems to hold 2 answers"):
        score(task, write)


def test_a_list_of_one_answers_tokens_is_no_list_of_samples(score):
    assert score("parity", lambda q, a: a.split()).verdict == "generalizes"


def test_tokens_after_the_end_do_not_count(score):
    found = score("copy", lambda q, a: f"{a} 3 <end> 1")
    assert (found.verdict, found.holds_to) == ("generalizes", 11)


def test_how_far_it_holds_is_printed(score, cli, tmp_path):
    score("copy", lambda q, a: a if len(q.split()) < 60 else "1 <end>", options={})
    assert "memorized; holds to length 50" in cli("score", "copy", tmp_path / "rows.jsonl")[1]


def test_unread_answers_decide_no_verdict(score, cli, tmp_path):
    def chatty(every):
        return lambda q, a: a if int(q[:2].strip("+")) % every else f"I get {a}, I think"

    with pytest.raises(InputError, match=r"not in the task's form, such as 'I get .*--force"):
        score("coper", chatty(2))
    code, out, errors = cli("score", "coper", tmp_path / "rows.jsonl", "--force")
    assert (code, "did-not-fit" in out, "Those count as wrong" in errors) == (0, True, True)
    few = score("coper", chatty(41))
    assert (few.verdict, "not in the task's form" in few.warnings[-1]) == ("generalizes", True)


@pytest.mark.parametrize(
    ("task", "write", "cause"),
    [
        ("coper", lambda q, a: int(a), "leading zeros"),
        ("coper", lambda q, a: (a[:-1] + str(9 - int(a[-1]))).lstrip("0")[:-2] + "11", "zeros"),
        ("coper", lambda q, a: f"{float(a[:300]):.5E}", "spreadsheet|leading zeros"),
        ("coper", lambda q, a: a[:15].ljust(len(a), "0"), "past the 15th"),
        ("copy", lambda q, a: int(bare(a).replace(" ", "")), "leading zeros"),
        ("sine", lambda q, a: float(a), "plus sign"),
    ],
)
def test_answers_saved_as_numbers_are_refused(score, task, write, cause):
    with pytest.raises(InputError, match=cause):
        score(task, write)


def test_a_model_that_drops_a_zero_now_and_then_is_scored(score):
    found = score("coper", lambda q, a: a.lstrip("0") if len(q) % 2 else a)
    assert 0.8 < min(figures(found, "exact_match")) < 1


def test_an_output_column_may_be_the_target(score):
    with pytest.raises(InputError, match=r"'output' equals the target .* rename it to pred"):
        score("coper", lambda q, a: a, column="output")


def test_a_cut_column_is_named(score):
    found = score("coper", lambda q, a: a[:6])
    assert (found.verdict, "are shorter than" in found.warnings[0]) == ("did-not-fit", True)


def test_numbers_of_several_digits_are_not_split(score):
    options = {**COPY, "symbols": 20}
    with pytest.raises(InputError, match="not in the task's form"):
        score("copy", lambda q, a: "1" + bare(a).replace(" ", ""), options=options)


def test_an_answer_that_begins_with_its_input_is_no_echo(score, tmp_path):
    (tmp_path / "twice.py").write_text(
        "import numpy as np\nfrom outrange.tasks.length import LengthTask\n"
        "class Twice(LengthTask):\n    form = 'blanks'\n"
        "    def answers(self, inputs):\n        return np.tile(inputs, 2)\n"
    )
    found = score(f"{tmp_path}/twice.py:Twice", lambda q, a: a.replace(" ", ""), options=COPY)
    assert figures(found, "exact_match") == [1, 1]


def test_a_list_of_numbers_for_a_numeric_task(score):
    listed = score("numeric", lambda q, a: json.loads(f"[{a}]"))
    assert listed.splits == score("numeric", lambda q, a: a).splits


@pytest.mark.parametrize("task", [e.name for e in outrange.catalog("tasks") if e.name != "file"])
def test_a_task_s_own_answers_are_left_alone(score, task):
    options = {"program": "inp"} if task == "rasp" else {}
    assert score(task, lambda q, a: a, options=options).warnings == []
