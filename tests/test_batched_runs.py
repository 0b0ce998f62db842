"""A run in a batch is the same run as alone."""

import math

import pytest
import torch
from safetensors.torch import load_file

from helpers import SMALL_TRANSFORMER, objective_of, small_setup, small_study
from outrange import run_study
from outrange.engine.loop import TrainingRun, train_together
from outrange.engine.objectives.stacked import can_batch
from outrange.models.transformer import Transformer
from outrange.store.folders import StudyFolder
from outrange.studies.workers import batches

COPY = {"train_lengths": [1, 6], "test_lengths": [[7, 8]]}
TRAIN = {"steps": 8, "warmup_steps": 2, "clip_norm": 0.3, "checkpoint_seconds": 0.0}
MEMBERS = [("copy", 0, 0.01), ("copy", 1, 0.003), ("reverse", 0, 0.02)]


def trainings(folder, options=None, members=MEMBERS, on_step=lambda history: None, **train):
    return [
        TrainingRun(
            objective_of(
                small_setup(
                    "transformer", options, COPY, {**TRAIN, **train, "learning_rate": rate}, task
                ),
                seed,
            ),
            *(seed, folder / f"{task}{seed}", {}, 4, on_step),
        )
        for task, seed, rate in members
    ]


def alone(some):
    return [ended for one in some for ended in train_together([one], pytest.fail)]


def assert_same(found, expected):
    """By outputs: Adam makes steps of the rounding in gradients that are zero, as a key's bias."""
    for ours, theirs in zip(found, expected, strict=True):
        examples = ours.objective.task.sample("id", 8, 0)
        outputs = [
            t.objective.model.eval()(t.objective.collate(examples).batch) for t in (ours, theirs)
        ]
        torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)
        losses = [[point[2] for point in t.history.curves] for t in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "train"),
    [
        ({}, {"weight_decay": 0.5, "weight_decay_on": "matrices"}),
        ({"style": "opt", "random_offset": True}, {"optimizer": "muon", "loss_on": "all"}),
        ({"embedding": "frozen-random", "position": "none"}, {"loss_average": "examples"}),
    ],
)
def test_seeds_rates_and_tasks_in_one_batch_end_as_they_do_alone(tmp_path, options, train):
    batch = trainings(tmp_path / "batch", options, **train)
    assert list(train_together(batch, pytest.fail)) == batch
    assert_same(batch, alone(trainings(tmp_path / "alone", options, **train)))


@pytest.mark.parametrize("spoiled", [1, 2])
def test_runs_that_diverge_leave_the_others_alone(tmp_path, spoiled):
    batch = trainings(tmp_path / "batch", optimizer="muon")
    for training in batch[:spoiled]:
        training.objective.model.embedding.weight.data.fill_(math.nan)
    list(train_together(batch, pytest.fail))
    assert all(t.history.step == 2 and math.isnan(t.history.curves[-1][2]) for t in batch[:spoiled])
    assert_same(batch[spoiled:], alone(trainings(tmp_path / "alone", optimizer="muon"))[spoiled:])


def test_a_stopped_batch_goes_on_together_or_alone(tmp_path):
    def stop(history):
        if history.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(train_together(trainings(tmp_path, on_step=stop, optimizer="muon"), pytest.fail))
    (tmp_path / "reverse0").unlink()
    resumed = trainings(tmp_path, optimizer="muon")
    assert [training.history.step for training in resumed] == [3, 3, 0]
    list(train_together(resumed, pytest.fail))
    assert_same(resumed, alone(trainings(tmp_path / "alone", optimizer="muon")))


def test_a_study_batches_what_it_can_and_gets_the_same_results(tmp_path, no_figures):
    models = [
        {"name": "transformer", **SMALL_TRANSFORMER},
        {"name": "transformer", **SMALL_TRANSFORMER, "dropout": 0.1},
    ]
    study, runs = small_study(seeds=[0, 1], models=models), {}
    for most in 0, 2:
        out = tmp_path / str(most)
        run_study(study, out, overrides={"train.runs_at_once": most}, device="cpu", progress=False)
        folder = StudyFolder(out)
        runs[most] = [folder.run(run.run) for g in folder.record().groups for run in g.runs]
    batched = {most: [r.environment().code_path.batched for r in runs[most]] for most in runs}
    assert batched == {0: [False] * 4, 2: [True, True, False, False]}
    for one, other in zip(*runs.values(), strict=True):
        assert one.path.name == other.path.name
        assert one.fit().val_loss == pytest.approx(other.fit().val_loss, rel=1e-5)
        torch.testing.assert_close(
            load_file(one.weights), load_file(other.weights), atol=1e-3, rtol=0
        )


def test_a_fault_in_a_batch_sends_its_runs_on_alone(tmp_path, no_figures, monkeypatch, capsys):
    monkeypatch.setattr(batches, "train_together", lambda *arguments: 1 / 0)
    study = small_study(seeds=[0, 1])
    assert not run_study(study, tmp_path, overrides={"train.runs_at_once": 2}).failures
    assert "one by one" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("device", "takers", "sizes"),
    [("cpu", 1, [1] * 40), ("cuda", 1, [20] * 2), ("cuda", 4, [10] * 4)],
)
def test_a_gpu_batches_by_itself_and_every_worker_gets_a_batch(device, takers, sizes):
    runs = [batches.Run("", small_setup(), seed, None, None) for seed in range(40)]
    assert [len(batch) for batch in batches.into_batches(runs, device, takers)] == sizes


class OwnForward(Transformer):
    def forward(self, batch):
        return super().forward(batch) * torch.rand(())


@pytest.mark.parametrize(
    ("model", "options", "train", "can"),
    [
        ("transformer", {}, {}, True),
        ("fanformer", {"position": "learned"}, {}, True),
        ("transformer", {}, {"tuned": False}, False),
        ("transformer", {"dropout": 0.1}, {}, False),
        ("transformer", {"position": "t5"}, {}, False),
        ("transformer", {"randomized_positions": True}, {}, False),
        ("lstm", {}, {}, False),
        ("orbit", {}, {}, False),
    ],
)
def test_only_runs_that_would_end_as_they_do_alone_are_batched(model, options, train, can):
    setup = small_setup(model, options, train=train)
    runs = [batches.Run("", setup, seed, None, None) for seed in range(2)]
    assert len(batches.into_batches(runs, "cuda")) == (1 if can else 2)


def test_a_subclass_with_its_own_forward_is_not_batched():
    setup = small_setup()
    assert not can_batch(OwnForward(setup.model_part.options, setup.task.vocabulary), setup.train)
