"""Models are compared on the same tasks, and with the same help."""

import json

import pytest

import outrange
from helpers import SMALL_TASK, small_study

pytestmark = pytest.mark.usefixtures("no_figures")


class CopierOptions(outrange.Options):
    breaks_at: int = 99


class Copier(outrange.Predictor):
    """Right up to length 3, and wrong beyond it."""

    options_class = CopierOptions

    def predict(self, examples):
        lengths = [example.coordinates["length"] for example in examples]
        if max(lengths) >= self.options.breaks_at:
            raise RuntimeError("too long")
        return [
            outrange.Prediction(example.target if length <= 3 else "<end>")
            for example, length in zip(examples, lengths, strict=True)
        ]


class Zeros(outrange.Predictor):
    """Like a language model, it has only its own answer."""

    def predict(self, examples):
        return [outrange.Prediction(*["0" * len(example.target)] * 2) for example in examples]


def means_of(tmp_path, breaks_at):
    ranges = [[1, 2]] * 4 + [[5, 6]]
    tasks = [
        {"name": "copy", "label": f"task {n}", "train_lengths": own, "test_lengths": [[3, 3]]}
        for n, own in enumerate(ranges)
    ]
    models = [
        {"name": Copier, "label": "whole"},
        {"name": Copier, "label": "breaks", "breaks_at": breaks_at},
    ]
    study = small_study(tasks=tasks, models=models, eval={"examples": 10})
    summary = outrange.run_study(study, tmp_path, workers=0, progress=False).summary
    return summary, *summary.across_tasks


def test_failing_on_the_hardest_task_does_not_lift_a_models_mean(tmp_path):
    summary, whole, breaks = means_of(tmp_path, breaks_at=5)
    assert breaks.verdicts["failed"] == 1
    assert whole.splits == breaks.splits
    assert (whole.tasks, breaks.tasks) == (4, 4)
    assert any("leave out task 4 for every model" in line for line in summary.warnings)
    assert "Means over 4 tasks" in (tmp_path / "results.tex").read_text()


def test_a_model_that_fails_everywhere_leaves_the_others_means_whole(tmp_path):
    _, whole, breaks = means_of(tmp_path, breaks_at=0)
    assert (whole.tasks, breaks.tasks) == (5, 0)
    assert whole.splits["id"]["exact_match"] == pytest.approx(4 / 5)


def test_a_prompted_model_is_compared_with_a_trained_ones_own_answers(tmp_path):
    study = small_study(tasks=[{"name": "coper", **SMALL_TASK, "cycles": 2}])
    study["models"].append({"name": Zeros})
    report = outrange.run_study(study, tmp_path, workers=0, progress=False)
    tested = outrange.examples_frame(tmp_path).query("split == 'id'")
    tested["right"] = [
        sum(map(str.__eq__, own, target)) / len(target)
        for own, target in zip(tested.generated, tested.target, strict=True)
    ]
    trained, prompted = tested.groupby("model", sort=False).right.mean()
    gap = json.loads((tmp_path / "summary.json").read_text())["differences"][0]
    assert (gap["split"], gap["metric"]) == ("id", "generated_accuracy")
    assert gap["mean"] == pytest.approx(prompted - trained)
    assert "in generated accuracy, from both" in report.page.read_text()
