"""The [eval] table of a study, and testing a model on one split."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Annotated, Any

import pandas as pd
import torch
from pydantic import Field

from outrange.core.errors import InputError, located
from outrange.core.examples import Example, Prediction
from outrange.core.options import Count, Options
from outrange.engine.data import examples_trained_on
from outrange.engine.forecasting import Forecast
from outrange.engine.objectives import make_objective
from outrange.models.base import Model, Predictor
from outrange.scoring.splits import average, cause_shares, rows_by_family, score_all
from outrange.store.folders import fingerprint
from outrange.store.records import CodePath, FamilyRecord, SplitRecord
from outrange.studies.setups import Setup
from outrange.tasks.base import BLOCK, Task

# Raise it when the same weights get other scores: old tests are then not reused.
REVISION = 1

Examples = Annotated[Count, Field(le=1_000_000)]


class EvalSettings(Options):
    examples: Examples = 1000
    """Test examples in each split."""
    splits: tuple[str, ...] | None = None
    """A list of the splits to test, such as ["id", "hollow", "far"]. By default, all but far."""
    examples_by_split: dict[str, Examples] = {}
    """Other counts for some splits, as in {far = 100}, which also adds far to the default."""
    generate: bool = True
    """Also decode greedily, for generated_accuracy. On long answers it takes most of the time."""
    curve_points: Count = 20
    """How often in training the loss of every split is logged."""

    def counts(self, task: Task[Any]) -> dict[str, int]:
        """The splits to test, `id` first, and how many examples each gets."""
        if task.needs_generation and not self.generate:
            raise InputError("it is judged on the model's own answers. Set eval.generate = true.")
        default = [split for split in task.outside_splits if split != "far"]
        default += list(self.examples_by_split)
        wanted = ["id", *(default if self.splits is None else self.splits)]
        for split in [*wanted, *self.examples_by_split]:
            if split in ("train", "val"):
                raise InputError(f"{split!r} is not a test split. Take it out of [eval].")
            try:
                task.check_split(split)
            except InputError as error:
                hint = " Or leave it out of eval.splits." * (split in task.outside_splits)
                raise InputError(f"{error}{hint}") from error
        ordered = [split for split in task.splits if split in wanted]
        return {split: self.examples_by_split.get(split, self.examples) for split in ordered}

    def test_names(self, setup: Setup) -> dict[str, str]:
        """Tests are named apart from the run, so a new test trains nothing."""
        task, model = (
            part.identity(part.options.naming_values())
            for part in (setup.task_part, setup.model_part)
        )
        with located(f"task {setup.task_part.name}"):
            counts = self.counts(setup.task)
        return {
            split: fingerprint([REVISION, task, model, split, count, self.generate])
            for split, count in counts.items()
        }


@dataclass(frozen=True)
class Exposure:
    """What training showed the model of the tests."""

    keys: dict[str, set[Hashable]]
    """By kind of overlap, the tests' keys that were trained on."""
    tokens: set[str] | None
    """The tokens that were trained on; None where that says nothing."""


def exposure_of(
    model: Model[Any], task: Task[Any], seed: int, seen: int, tests: Mapping[str, Sequence[Example]]
) -> Exposure:
    if isinstance(model, Predictor):
        # Its shots count as its training set, but it knows tokens that they do not hold.
        return replace(measure_exposure(task, model.shots, tests), tokens=None)
    return measure_exposure(task, examples_trained_on(task, seed, seen), tests)


def measure_exposure(
    task: Task[Any], trained_on: Iterable[Example], tests: Mapping[str, Sequence[Example]]
) -> Exposure:
    tested = task.overlap_keys([example for examples in tests.values() for example in examples])
    wanted = {kind: set(keys) for kind, keys in tested.items()}
    found, ids, stream = {kind: set[Hashable]() for kind in wanted}, set[int](), iter(trained_on)
    # The symbols of a task with families are their names, and its examples hold numbers.
    symbols = () if task.families else task.vocabulary.symbols
    while block := list(islice(stream, BLOCK)):
        for kind, keys in task.overlap_keys(block).items():
            found[kind] |= wanted[kind].intersection(keys)
        for example in block:
            if len(ids) < len(symbols):
                ids.update(example.prompt.tolist(), example.answer.tolist())
    return Exposure(found, {symbols[i] for i in ids} or None)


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
    exposure: Exposure,
) -> tuple[SplitRecord, pd.DataFrame]:
    started = time.monotonic()
    predictions = predict(examples)
    scored = score_all(task, examples, predictions)
    gates = [dict(p.gate) if isinstance(p, Forecast) else {} for p in predictions]
    overlaps = {
        kind: [key in exposure.keys[kind] for key in keys]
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
    pairs = zip(examples, predictions, strict=True)
    diagnoses = [task.diagnose(*pair, exposure.tokens) for pair in pairs]
    if task.causes:
        table["cause"] = pd.array([d.cause if d else None for d in diagnoses], "string")
        table["first_wrong"] = pd.array([d.first_wrong if d else None for d in diagnoses], "Int64")
    families = {
        family: FamilyRecord(
            **vars(scored.families[family]),
            overlaps={kind: fmean(seen[row] for row in rows) for kind, seen in overlaps.items()},
            gate=average([gates[row] for row in rows]),
        )
        for family, rows in rows_by_family(task, examples).items()
    }
    record = SplitRecord(
        split=split,
        n=len(examples),
        metrics=scored.means,
        loss=mean_loss(predictions),
        baselines=scored.baselines,
        overlap=fmean(overlaps["overlap"]),
        unseen_tokens=fmean(_needs_unseen(task, example, exposure) for example in examples),
        causes=cause_shares(task, diagnoses),
        families=families,
        seconds=time.monotonic() - started,
    )
    return record, table


def mean_loss(predictions: Sequence[Prediction]) -> float | None:
    losses = [prediction.loss for prediction in predictions if prediction.loss is not None]
    return sum(losses) / len(losses) if losses else None


def _needs_unseen(task: Task[Any], example: Example, exposure: Exposure) -> bool:
    if exposure.tokens is None:
        return False
    symbols = task.vocabulary.symbols
    return any(symbols[i] not in exposure.tokens for i in set(example.answer.tolist()))
