"""Labels at positions: a fed-back answer, each token, a few places, and blanks."""

import json
from itertools import accumulate
from operator import xor

import form_tasks as forms
import pandas as pd
import pytest
from baseline_scores import score_baselines
from shortcuts import few_examples

import outrange
from outrange import InputError, Prediction, make_task
from outrange.core.prompts import Prompter
from outrange.verdicts.splits import diagnose, score_all

WORKED = [
    (forms.RunningParity, "1 0 1", "1 1 0", "1 0 1", [0, 1, 2]),
    (forms.ParityOfPairs, "1 0 1", "1 0", "1 0 1", [0, 2]),
    (forms.Sorted, "3 1 0", "0 1 3", "3 1 0 □ □ □", [3, 4, 5]),
    (forms.WithoutDots, "b.a", "ba#", "b.a□□□□", [3, 4, 5]),
    (forms.WithoutDots, "...", "#", "...□□□□", [3]),
    (forms.Walk, "left left =", "3 <end>", "left left = 3", [2, 3]),
    (forms.Backward, "abb", "bba", "abbbb", [2, 3, 4]),
    (forms.AsFirst, "aba", "101", "aba", [0, 1, 2]),
    (forms.Earlier, "abbbaa", "ab", "abbbaa", [2, 5]),
    (forms.OnlyA, "aba", "aa#", "aba□□□□", [3, 4, 5]),
]
KINDS = list(dict.fromkeys(row[0] for row in WORKED))


@pytest.mark.parametrize(("kind", "text", "target", "given", "positions"), WORKED)
def test_worked_examples(kind, text, target, given, positions):
    task = make_task(kind)
    example = task.solve(text)
    assert (example.input, example.target, task.spell(example.given)) == (text, target, given)
    assert example.label_positions.tolist() == positions
    assert task.is_fed_back == (kind in (forms.Walk, forms.Backward))


def test_drawn_labels_agree_with_a_plain_solver():
    with few_examples():
        for example in make_task(forms.RunningParity).sample("41-50", 64, 0):
            bits = map(int, example.input.split())
            assert example.target.split() == [str(bit) for bit in accumulate(bits, xor)]
        for example in make_task(forms.WithoutDots).sample("1-10", 64, 0):
            assert example.target == example.input.replace(".", "") + "#"
            assert example.as_row()["blanks"] == len(example.input) + 1


def test_a_begin_token_moves_the_labels_and_their_alignment():
    task = make_task(forms.ParityOfPairs, {"begin_token": True})
    example = task.solve("101")
    assert example.as_row()["positions"] == [1, 3]
    assert task.alignment(example) == {0: [1], 1: [3]}


@pytest.mark.parametrize("kind", [forms.WithoutDots, forms.OnlyA])
@pytest.mark.parametrize(
    ("answer", "accuracy", "cause"),
    [
        ("aa#", 1, None),
        ("aa#b", 1, None),
        ("a##", 2 / 3, "stopped-early"),
        ("aaa#", 2 / 3, "did-not-stop"),
        ("ba#", 2 / 3, "wrong-content"),
    ],
)
def test_what_follows_the_end_mark_is_not_scored(kind, answer, accuracy, cause):
    task, prediction = make_task(kind), Prediction(answer, answer)
    example = task.solve("a.a" if kind is forms.WithoutDots else "aba")
    scores = score_all(task, [example], [prediction]).means
    assert (scores["token_accuracy"], scores["exact_match"]) == (accuracy, cause is None)
    found = diagnose(task, example, prediction, None)
    assert (found and found.cause) == cause


def test_baselines_find_shortcuts_and_do_not_learn_the_test():
    task = make_task(forms.Sorted)
    found = score_baselines(task, task.sample("41-50", 400, 0))
    assert found["commonest at each place"]["token_accuracy"] > 0.7
    assert found["chance"]["token_accuracy"] == pytest.approx(0.2)
    task = make_task(forms.RunningParity)
    found = score_baselines(task, task.sample("91-100", 20, 0))  # two of each length
    assert {"commonest at each place", "the labeled token"} < set(found)
    for scores in found.values():
        assert scores["token_accuracy"] == pytest.approx(0.5, abs=0.05)


def test_a_language_model_is_shown_where_the_labels_begin():
    task = make_task(forms.OnlyA)
    prompter, shot, example = Prompter(task.vocabulary), task.solve("aba"), task.solve("bab")
    assert prompter.text([shot], example) == "aba=aa\nbab="
    assert prompter.read("a\nabb=", example) == example.target


@pytest.mark.parametrize("kind", KINDS)
def test_sampled_rows_score_as_right(cli, tmp_path, kind):
    name, file = f"{forms.__file__}:{kind.__name__}", tmp_path / "rows.jsonl"
    with few_examples():
        rows = map(json.loads, cli("sample", name, "--split", "id", "-n", 40)[1].splitlines())
    file.write_text("\n".join(json.dumps(row | {"pred": row["target"]}) for row in rows))
    scores = outrange.score(name, file).splits["id"]
    assert (scores["n"], scores["exact_match"]) == (40, 1)


def test_an_lstm_learns_running_parity_and_every_form_is_tested(tmp_path, no_figures):
    lengths = {"train_lengths": [2, 12], "test_lengths": [[25, 30]]}
    study = {
        "name": "forms",
        "seeds": [0],
        "tasks": [
            {"name": f"{forms.__file__}:RunningParity", **lengths},
            {"name": f"{forms.__file__}:WithoutDots", **lengths},
            {"name": f"{forms.__file__}:Earlier"},
        ],
        "models": [{"name": "lstm", "width": 16, "layers": 1}],
        "train": {"steps": 150, "batch_size": 16, "learning_rate": 0.03, "warmup_steps": 10},
        "eval": {"examples": 100, "curve_points": 1},
    }
    with few_examples():
        report = outrange.run_study(study, tmp_path, overrides={"tasks.train_examples": "fresh"})
    assert report.summary.groups[0].verdict == "generalizes"
    tables = [pd.read_parquet(file) for file in tmp_path.glob("runs/*/tests/*.parquet")]
    assert len(tables) == 6
    for table in tables:
        assert (table["cause"].isna() == (table["pred"] == table["target"])).all()


@pytest.mark.parametrize("options", [{"anchors": "mnemonics"}, {"spell_digits": True}])
def test_formats_of_a_fed_back_answer_are_refused_elsewhere(options):
    with pytest.raises(InputError, match="need an answer that is fed back"):
        make_task(forms.RunningParity, options)


def test_a_symbol_is_refused_by_name():
    with pytest.raises(InputError, match="'c' is not in the task's vocabulary"):
        make_task(forms.Backward).solve("abc")
    with pytest.raises(InputError, match=r"'up'.*left stay right"):
        make_task(forms.Walk).solve("left up")
