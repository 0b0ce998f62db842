"""Testing a model on one split: its answers, and their scores as they are stored."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import pandas as pd
import torch

from outrange.core.examples import Example, Prediction
from outrange.core.randomness import derive_seed
from outrange.engine.checks import check_trained
from outrange.engine.hardware import autocast
from outrange.engine.objectives.base import make_objective
from outrange.models.base import Model, Predictor
from outrange.models.precision import guard_precision
from outrange.runs.heads import record_attention
from outrange.runs.init_from import Ancestor
from outrange.runs.overlap import SeenInTraining, Tally, seen_in_training
from outrange.runs.pointers import record_reading
from outrange.runs.run import Run
from outrange.runs.setups import Setup
from outrange.store.records import CodePath, FamilyRecord, FitRecord, SplitRecord
from outrange.tasks.base import Task
from outrange.verdicts.splits import average, cause_shares, diagnose, score_all


def draw_tests(run: Run) -> Tally:
    """The examples of each split that the run's folder lacks."""
    task, counts = run.setup.task, run.eval.counts(run.setup.task)
    return Tally(task, {s: task.sample(s, counts[s], run.seed) for s in run.missing_tests()})


def test_model(
    run: Run,
    model: Model[Any],
    path: CodePath,
    fit: FitRecord,
    earlier: Sequence[Ancestor],
    tally: Tally,
) -> None:
    """Scores and stores the tally's tests.

    `earlier` is what the run's starting weights were trained on.
    """
    task, names, tests = run.setup.task, run.missing_tests(), tally.tests
    check_trained(model, task, run.setup.train, path, tests)  # training can open a leak
    seen = seen_in_training(model, run.seed, fit, earlier, tally)
    for split, examples in tests.items():
        torch.manual_seed(derive_seed(run.seed, f"test/{split}"))
        record, table = score_split(
            task,
            split,
            examples,
            lambda some: predict_examples(run.setup, model, path, some, run.eval.generate),
            seen,
        )
        with _as_its_kernels_need(model, path):
            attention = record_attention(model, task, examples, path.device)
            reading = record_reading(model, task.vocabulary, examples, path.device)
        if attention:
            run.folder.save_attention(names[split], attention)
        run.folder.save_test(names[split], record.model_copy(update={"reading": reading}), table)


@contextmanager
def _as_its_kernels_need(model: Model[Any], path: CodePath) -> Iterator[None]:
    """On CUDA, a user's layer may run only in the run's precision. Elsewhere fp32 shows more."""
    if path.device.startswith("cuda"):
        with autocast(path), guard_precision(model, "cuda"):
            yield
    else:
        yield


def predict_examples(
    setup: Setup, model: Model[Any], path: CodePath, examples: Sequence[Example], generate: bool
) -> list[Prediction]:
    model.eval()
    with torch.no_grad():
        if isinstance(model, Predictor):
            return model.predict(examples)
        assert setup.train is not None
        return make_objective(model, setup.task, setup.train, path).predict(examples, generate)


def score_split(
    task: Task[Any],
    split: str,
    examples: Sequence[Example],
    predict: Callable[[Sequence[Example]], list[Prediction]],
    seen: SeenInTraining,
) -> tuple[SplitRecord, pd.DataFrame]:
    started = time.monotonic()
    predictions = predict(examples)
    scored = score_all(task, examples, predictions)
    gates = [dict(prediction.gate) for prediction in predictions]
    overlaps = {
        kind: [key in seen.keys[kind] for key in keys]
        for kind, keys in task.overlap_keys(examples).items()
    }
    table = pd.DataFrame(
        {
            "input": example.input,
            "target": example.target,
            "pred": prediction.forced,
            "generated": prediction.generated,
            **example.coordinates,
            **metrics,
            **{f"gate_{name}": weight for name, weight in gate.items()},
            "loss": prediction.loss,
        }
        for example, prediction, metrics, gate in zip(
            examples, predictions, scored.each, gates, strict=True
        )
    )
    if task.vocabulary.scratchpad_mark:
        table["scratchpad"] = [example.scratchpad for example in examples]
        table["own_scratchpad"] = [prediction.scratchpad for prediction in predictions]
    not_finite = [not prediction.is_finite for prediction in predictions]
    if any(not_finite):
        table["not_finite"] = not_finite
    pairs = zip(examples, predictions, strict=True)
    diagnoses = [diagnose(task, *pair, seen.tokens) for pair in pairs]
    if task.causes:
        table["cause"] = pd.array([d.cause if d else None for d in diagnoses], "string")
        table["first_wrong"] = pd.array([d.first_wrong if d else None for d in diagnoses], "Int64")
    families = {
        family: FamilyRecord(
            **vars(scored.families[family]),
            overlaps={kind: fmean(met[row] for row in rows) for kind, met in overlaps.items()},
            gate=average([gates[row] for row in rows]),
        )
        for family, rows in task.rows_by_family(examples).items()
    }
    record = SplitRecord(
        split=split,
        n=len(examples),
        metrics=scored.means,
        loss=mean_loss(predictions),
        baselines=scored.baselines,
        overlap=fmean(overlaps["overlap"]),
        unseen_tokens=fmean(seen.needs_unseen(task, example) for example in examples),
        causes=cause_shares(task, diagnoses),
        families=families,
        not_finite=fmean(not_finite),
        in_earlier_training=split in seen.outside_splits,
        seconds=time.monotonic() - started,
    )
    return record, table


def mean_loss(predictions: Sequence[Prediction]) -> float | None:
    losses = [prediction.loss for prediction in predictions if prediction.loss is not None]
    return sum(losses) / len(losses) if losses else None
