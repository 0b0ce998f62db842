"""Models on length tasks: decoding, oracle length, stored causes and attention."""

import json

import numpy as np
import pytest
import torch

import outrange
from helpers import (
    SMALL_TRANSFORMER,
    collected,
    objective_of,
    shaken,
    small_setup,
    small_study,
    weights_of,
)
from outrange import InputError, TokenBatch, make_task
from outrange.store.folders import RunFolder, StudyFolder
from outrange.verdicts.evidence.attention import Attention
from outrange.verdicts.evidence.base import StoredTest

TASK = {"symbols": 2, "train_lengths": [2, 4], "test_lengths": [[5, 6]], "train_examples": 64}
CPU = torch.device("cpu")


def greedy_by_hand(model, task, example, forbid_end=False):
    tokens, end = example.prompt.tolist(), task.vocabulary.end
    for _ in range(len(example.answer) - forbid_end):
        so_far = outrange.Example("", "", {}, np.array(tokens), np.array([0]))
        logits = model(TokenBatch.collate([so_far], CPU)[0])[0, -1]
        if forbid_end:
            logits[end] = -torch.inf
        tokens.append(int(logits.argmax()))
        if tokens[-1] == end:
            break
    return task.vocabulary.decode(tokens[len(example.prompt) :])


@torch.no_grad()
def test_one_forced_pass_says_what_decoding_would():
    task = {**TASK, "train_lengths": [1, 2], "test_lengths": [[3, 12]]}
    setup = small_setup(task_name="copy", task=task)
    examples = [*setup.task.sample("id", 8, 0), *setup.task.sample("3-12", 4, 0)]
    causes, rescued = set(), 0
    for seed in range(12):
        objective = objective_of(setup, seed)
        model, task = objective.model.eval(), setup.task
        for example, prediction in zip(examples, objective.predict(examples, True), strict=True):
            greedy = greedy_by_hand(model, task, example)
            assert prediction.generated == greedy
            diagnosis = task.diagnose(example, prediction, None)
            assert diagnosis == task.diagnose(example, outrange.Prediction(greedy), None)
            oracle = greedy_by_hand(model, task, example, forbid_end=True)
            right = f"{oracle} <end>" == example.target
            assert task.score(example, prediction)["oracle_exact_match"] == right
            causes.add(cause := diagnosis and diagnosis.cause)
            rescued += right and cause == "stopped-early"
    assert rescued
    assert causes >= {"did-not-stop", "stopped-early", "wrong-content"}


@pytest.mark.parametrize(
    ("name", "options", "text", "expected"),
    [
        ("copy", {"begin_token": True}, "31", {0: [1], 1: [2]}),
        ("reverse", {"anchors": "index-hints"}, "31", {1: [3], 3: [1]}),
        ("sort", {}, "312", {0: [1], 1: [2], 2: [0]}),
        ("copy", {"symbols": 20, "spell_digits": True}, "12 3", {0: [0, 1], 1: [0, 1], 3: [3]}),
        ("addition", {"reversed": True}, "58+07", {0: [1], 1: [0]}),
        ("parity", {}, "101", {}),
    ],
)
def test_answer_tokens_are_aligned_with_their_sources(name, options, text, expected):
    task = make_task(name, options)
    assert task.alignment(task.solve(text)) == expected


@pytest.mark.parametrize(
    ("name", "position"), [("transformer", "rope"), ("transformer", "alibi"), ("fanformer", "none")]
)
@torch.no_grad()
def test_head_scores_agree_with_sums_by_hand(name, position):
    setup = small_setup(name, {"layers": 2, "position": position}, TASK, task_name="reverse")
    model, examples = shaken(setup.new_model(0)), setup.task.sample("5-6", 3, 0)
    found = collected(Attention(), setup, model, examples)
    induction, aligned, even = [], [], []
    for example in examples:
        batch, _ = TokenBatch.collate([example], CPU)
        maps, tokens = model.probes(batch)["attention"][0].numpy(), batch.tokens[0].tolist()
        np.testing.assert_allclose(np.tril(maps).sum(-1), 1, rtol=1e-5)
        length = example.coordinates["length"]
        for time in range(length, len(tokens)):
            if after := [j + 1 for j in range(time) if tokens[j] == tokens[time]]:
                induction.append(maps[:, :, time, after].sum(-1))
                even.append(len(after) / (time + 1))
            if time < 2 * length:
                aligned.append(maps[:, :, time, 2 * length - 1 - time])
    np.testing.assert_allclose(found.induction, np.mean(induction, axis=0), rtol=1e-5)
    np.testing.assert_allclose(found.aligned, np.mean(aligned, axis=0), rtol=1e-5)
    assert found.induction_chance == pytest.approx(np.mean(even))


def test_attention_is_kept_only_where_it_means_something():
    for setup in small_setup(), small_setup("lstm", task=TASK, task_name="copy"):
        examples = setup.task.sample("id", 2, 0)
        assert collected(Attention(), setup, setup.new_model(0), examples) is None
    setup = small_setup(task_name="parity")
    found = collected(Attention(), setup, setup.new_model(0), [setup.task.solve("101")])
    assert np.isnan(found.aligned).all()
    assert np.isfinite(found.induction).all()


def study(**task):
    return small_study(
        tasks=[{"name": "copy", **TASK, **task}],
        models=[{"name": "transformer", "style": "opt", **SMALL_TRANSFORMER}],
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("length")
    assert not outrange.run_study(study(), path).failures
    return StudyFolder(path)


def stored(folder, split):
    (entry,) = folder.record().groups[0].runs
    return folder.run(entry.run), entry.tests[split]


def test_a_run_stores_causes_and_attention(folder):
    run, name = stored(folder, "5-6")
    record, table = run.test(name), run.examples(name)
    attention = Attention().read(StoredTest(run, name))
    assert (table.cause.isna() == (table.exact_match == 1)).all()
    assert (table.cause.isna() == table.first_wrong.isna()).all()
    assert record.causes == {c: (table.cause == c).sum() / len(table) for c in record.causes}
    assert sum(record.causes.values()) + record.metrics["exact_match"] == pytest.approx(1)
    shown = table.input[:8].str.len()[::-1].idxmax()  # the last of the longest among eight
    assert attention.tokens == f"{table.input[shown]} {table.target[shown]}".split()
    steps = len(attention.tokens) - attention.answer_start
    assert attention.maps.shape == (1, 2, steps, len(attention.tokens) - 1)
    assert attention.aligned.shape == (1, 2)


def test_predict_and_score_read_what_a_run_writes(folder, tmp_path):
    run, name = stored(folder, "5-6")
    table = run.examples(name)
    answer = outrange.predict(run.path, table.input[0])
    assert (answer.answer, answer.split) == (table.generated[0], "5-6")
    rows = table[["input", "target", "pred"]].to_dict("records")
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    scored = outrange.score("copy", tmp_path / "rows.json", TASK)
    assert scored.causes == {"5-6": run.test(name).causes}


def test_testing_in_another_way_trains_nothing(folder):
    before = weights_of(folder.path)
    report = outrange.run_study(
        study(oracle_length=True, test_lengths=[[5, 6], [8, 9]]), folder.path
    )
    (group,) = report.summary.groups
    assert (group.headline, list(group.splits)) == ("oracle_exact_match", ["id", "5-6", "8-9"])
    assert weights_of(folder.path) == before


def test_damaged_attention_is_named(tmp_path):
    assert Attention().read(StoredTest(RunFolder(tmp_path), "x")) is None
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "x.attention.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(InputError, match="damaged"):
        Attention().read(StoredTest(RunFolder(tmp_path), "x"))
