"""Asking a loaded run about several inputs, and a Predictor that answers in plain text."""

import pytest
from shortcuts import few_examples

import outrange
from helpers import small_study

pytestmark = pytest.mark.usefixtures("no_figures")
REVERSE = [{"name": "reverse", "train_lengths": [2, 4], "test_lengths": [[5, 6]]}]


def run(out, **changes):
    with few_examples(16):
        study = small_study(tasks=REVERSE, **changes)
        return outrange.run_study(study, out, workers=0, progress=False)


def test_a_list_gets_the_answers_of_its_inputs_in_order(tmp_path):
    run(tmp_path)
    (folder,) = tmp_path.glob("runs/*")
    trained, texts = outrange.load(folder), ["1 2 =", "9 8 7 6 5 4 3 =", "5 ="]
    assert outrange.predict(folder, texts) == [trained.predict(text) for text in texts]
    assert trained.predict([]) == []
    for odd in 12, ["1 2 =", None]:
        with pytest.raises(outrange.InputError, match="is no text"):
            trained.predict(odd)


class Unspaced(outrange.Predictor):
    def predict(self, examples):
        return (example.input.replace(" ", "")[-2::-1][:4] + "\n" for example in examples)


class OneShort(outrange.Predictor):
    def predict(self, examples):
        return ["1"] * (len(examples) - 1)


def test_plain_text_is_scored_as_the_models_own_answer(tmp_path):
    report = run(tmp_path, models=[Unspaced, OneShort])
    scores = report.summary.groups[0].splits
    assert (scores["id"]["exact_match"], scores["id"]["generated_accuracy"]) == (1, 1)
    assert scores["5-6"]["exact_match"] == 0
    (failure,) = tmp_path.glob("runs/*/failure.json")
    assert "Return a list with one text for each" in failure.read_text()
