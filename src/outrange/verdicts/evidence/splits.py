"""The evidence that a verdict rests on: a model's answers on one split, and their scores."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from outrange.core.examples import Diagnosis, Example, Prediction
from outrange.store.records import FamilyRecord, SplitRecord
from outrange.tasks.base import rows_by_family, symbols_in
from outrange.verdicts.evidence.base import ModelUnderTest, PartOfEveryTest, SplitTest, StoredTest
from outrange.verdicts.splits import average, cause_shares, diagnose, score_all


@dataclass(frozen=True)
class ScoredSplit:
    """A split's means and baselines, and a table with a row for each example."""

    means: SplitRecord
    table: pd.DataFrame


class Splits(PartOfEveryTest[ScoredSplit]):
    """Its findings depend on a study's thresholds, so `judge` gives them with the verdict."""

    name = "splits"
    record_type = ScoredSplit

    def collect(self, model: ModelUnderTest, test: SplitTest) -> ScoredSplit:
        task, examples, seen, started = test.task, test.examples, test.seen, time.monotonic()
        predictions = model.predict(examples, test.generate)
        scored = score_all(task, examples, predictions)
        pairs = zip(examples, predictions, strict=True)
        diagnoses = [diagnose(task, *pair, seen.tokens) for pair in pairs]
        overlaps = {
            kind: [key in seen.keys.get(kind, ()) for key in keys]
            for kind, keys in task.overlap_keys(examples).items()
        }
        families = {
            family: FamilyRecord(
                **vars(scored.families[family]),
                overlaps={k: fmean(met[row] for row in rows) for k, met in overlaps.items()},
                gate=average([dict(predictions[row].gate) for row in rows]),
            )
            for family, rows in rows_by_family(task, examples).items()
        }
        table = _table(test, predictions, scored.each, diagnoses)
        means = SplitRecord(
            split=test.split,
            n=len(examples),
            metrics=scored.means,
            loss=mean_loss(predictions),
            baselines=scored.baselines,
            overlap=fmean(overlaps["overlap"]),
            unseen_tokens=fmean(_needs_unseen_token(test, example) for example in examples),
            causes=cause_shares(task, diagnoses),
            families=families,
            not_finite=fmean(not prediction.is_finite for prediction in predictions),
            in_earlier_training=test.split in seen.outside_splits,
            seen_through=seen.through_others.get(test.split, {}),
            seconds=time.monotonic() - started,
        )
        return ScoredSplit(means, table)

    def save(self, record: ScoredSplit | None, place: StoredTest) -> None:
        assert record is not None
        means = record.means.model_copy(update=place.extras)
        place.folder.save_test(place.name, means, record.table)

    def read(self, place: StoredTest) -> ScoredSplit | None:
        means = place.folder.test(place.name)
        return ScoredSplit(means, place.folder.examples(place.name)) if means else None


def mean_loss(predictions: Sequence[Prediction]) -> float | None:
    """The mean of the predictions' losses, or None for a model that gives no loss."""
    losses = [prediction.loss for prediction in predictions if prediction.loss is not None]
    return sum(losses) / len(losses) if losses else None


def _needs_unseen_token(test: SplitTest, example: Example) -> bool:
    seen = test.seen.tokens
    return seen is not None and not symbols_in(test.task, [example.answer]) <= seen


def _table(
    test: SplitTest,
    predictions: Sequence[Prediction],
    scores: Sequence[Mapping[str, float]],
    diagnoses: Sequence[Diagnosis | None],
) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "input": example.input,
            "target": example.target,
            "pred": prediction.forced,
            "generated": prediction.generated,
            **example.coordinates,
            **metrics,
            **{f"gate_{name}": weight for name, weight in prediction.gate.items()},
            "loss": prediction.loss,
        }
        for example, prediction, metrics in zip(test.examples, predictions, scores, strict=True)
    )
    if test.task.vocabulary.scratchpad_mark:
        table["scratchpad"] = [example.scratchpad for example in test.examples]
        table["own_scratchpad"] = [prediction.scratchpad for prediction in predictions]
    if any(not_finite := [not prediction.is_finite for prediction in predictions]):
        table["not_finite"] = not_finite
    if test.task.causes:
        table["cause"] = pd.array([d.cause if d else None for d in diagnoses], "string")
        table["first_wrong"] = pd.array([d.first_wrong if d else None for d in diagnoses], "Int64")
    return table
