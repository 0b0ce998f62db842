"""[[eval.variants]]: new questions for runs that are trained already."""

import pytest
import torch

import outrange
from helpers import SMALL_TRANSFORMER, weights_of
from outrange import InputError

pytestmark = pytest.mark.usefixtures("no_figures")
TASK = {"name": "copy", "symbols": 3, "train_lengths": [4, 6], "test_lengths": [[8, 9]]}
MODELS = [
    {"name": "transformer", **SMALL_TRANSFORMER},
    {"name": "looped", "loops": 2, **SMALL_TRANSFORMER},
]
LOOPS = {"label": "8 loops", "model": {"loops": 8}}
SCALE = {"label": "scale 2", "model": {"rope_scale": 2}, "only_for": ["transformer"]}


def study(*variants, task=TASK, models=MODELS):
    return {
        "tasks": [task | {"train_examples": 64}],
        "models": models,
        "train": {"steps": 4, "batch_size": 8, "curriculum": "none"},
        "eval": {"examples": 12, "generate": False, "curve_points": 1, "variants": list(variants)},
    }


def run(out, *variants, **changes):
    report = outrange.run_study(study(*variants, **changes), out, device="cpu", workers=0)
    assert report.failures == []
    return {(group.task, group.model): group for group in report.summary.groups}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return tmp_path_factory.mktemp("trained")


def losses(out, group, split):
    (seed,) = group.runs
    return outrange.examples_frame(out).query(
        f"task == {group.task!r} and model == {group.model!r} and split == {split!r}"
    ), out / "runs" / seed.run


def test_variants_are_rows_of_their_own_and_write_no_weights(trained, capsys):
    before = run(trained)
    weights = weights_of(trained)
    configs = {path: path.read_text() for path in trained.glob("runs/*/config.json")}
    capsys.readouterr()
    rows = run(trained, LOOPS, SCALE)
    assert [model for _, model in rows] == [
        *("transformer", "transformer (scale 2)", "looped", "looped (8 loops)")
    ]
    assert "trained in" not in capsys.readouterr().err
    assert (weights_of(trained), len(list(trained.glob("runs/*")))) == (weights, 2)
    assert configs == {path: path.read_text() for path in configs}
    assert all(rows[key] == group for key, group in before.items())
    assert [bool(group.more_steps) for group in rows.values()] == [True, False] * 2
    page = (trained / "report.html").read_text()
    assert all(
        text in page for text in ("looped (8 loops)", "rope_scale = 2", "tuning on the test")
    )

    # The stored model, with its loops set by hand, has the variant's loss.
    table, folder = losses(trained, rows["copy", "looped (8 loops)"], "8-9")
    loaded, row = outrange.load(folder, device="cpu"), table.iloc[0]
    example = loaded.task.solve(row.input)

    def loss():
        logits = loaded.model.logits_of([*example.prompt, *example.answer[:-1]])
        at_labels = logits[len(example.prompt) - 1 :]
        return torch.nn.functional.cross_entropy(at_labels, torch.tensor(example.answer)).item()

    assert loss() != pytest.approx(row.loss, abs=1e-4)
    loaded.model.options = loaded.model.options.model_copy(update={"loops": 8})
    assert loss() == pytest.approx(row.loss, abs=1e-4)


def test_a_variant_changes_the_task_or_names_its_inputs(trained, tmp_path):
    (file := tmp_path / "mine.csv").write_text(
        "input,target\n0 1 2 0 1 2 0 1,\n2 2 2 2 2 2 2 2 2,\n"
    )
    far = {"label": "far", "task": {"test_lengths": [[20, 20]]}, "only_for": ["looped"]}
    mine = {"label": "mine", "inputs": str(file), "only_for": ["looped"]}
    rows = run(trained, far, mine)
    assert list(rows["copy (far)", "looped"].splits) == ["id", "20-20"]
    assert losses(trained, rows["copy (mine)", "looped"], "8-9")[0].length.tolist() == [8, 9]
    assert str(tmp_path) not in (trained / "study.json").read_text()

    file.write_text('input\n"1 1 1 1 1 1 1 1 1"\n0 0 0 0 0 0 0 0\n')
    rows = run(trained, mine)
    assert losses(trained, rows["copy (mine)", "looped"], "8-9")[0].length.tolist() == [9, 8]
    (file := tmp_path / "mine.txt").write_text("0 1 2 0 1 2 0 1\n0 1\n")
    with pytest.raises(InputError, match=r"mine\.txt, line 2: the input lies in no split"):
        run(trained, mine | {"inputs": str(file)})


def test_a_variant_does_not_train_a_run_whose_weights_are_gone(tmp_path, capsys):
    run(tmp_path, models=MODELS[1:])
    next(tmp_path.glob("runs/*/weights.safetensors")).unlink()
    rows = run(tmp_path, LOOPS, models=MODELS[1:])
    assert (weights_of(tmp_path), rows["copy", "looped (8 loops)"].verdict) == ({}, "unfinished")
    assert "its weights are gone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ({"model": {"width": 32}}, r"weights' shapes: embedding.weight from \[\d+, 16\]"),
        ({"model": {"layers": 2}}, "weights' shapes: blocks.1.* from nothing"),
        ({"model": {"embedding_scale": 2}}, "stored weights would overwrite"),
        ({"task": {"symbols": 4}}, "changes the task's vocabulary"),
        ({"task": {"train_lengths": [1, 2]}}, "moves the training range"),
        ({"model": {"rope_scale": 2}}, "looped on copy: .* with only_for"),
        ({"model": {"loop": 2}}, "model option 'loop'.*loops"),
        ({"model": {"loops": 2}, "only_for": ["lopped"]}, "lopped"),
        ({"modle": {}}, "variants: entry 1: .*modle"),
        ({}, "changes nothing"),
    ],
)
def test_a_variant_that_cannot_use_the_trained_runs_is_refused(tmp_path, variant, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path, {"label": "mine", **variant})
    assert not list(tmp_path.glob("runs/*"))
