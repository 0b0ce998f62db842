"""A group's scores and verdict on each family of number sequences."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from outrange.store.records import FamilyRecord, SplitRecord
from outrange.verdicts.findings import Verdict, majority
from outrange.verdicts.intervals import Moments, mean_interval
from outrange.verdicts.judging import judge
from outrange.verdicts.results import StoredGroup, StoredRun
from outrange.verdicts.splits import ERROR, average, least_error, skill_of
from outrange.verdicts.summary import FamilySeed, FamilySplit, FamilySummary
from outrange.verdicts.tested import SplitEvidence, Values


def summarize_families(group: StoredGroup, verdicts: Sequence[Verdict]) -> dict[str, FamilySummary]:
    """Judge a group on each family. A seed that lacks scores keeps its own of `verdicts`."""
    found: dict[str, dict[str, dict[int, tuple[FamilyRecord, pd.DataFrame]]]] = {}
    for run in group.runs:
        for split, test in run.tests.items():
            for family, rows in _rows_by_family(run, split).items():
                by_seed = found.setdefault(family, {}).setdefault(split, {})
                by_seed[run.entry.seed] = test.families[family], rows
    summaries = {}
    for family, by_split in found.items():
        own = []
        for run, verdict in zip(group.runs, verdicts, strict=True):
            seed, is_tested = run.entry.seed, len(run.tests) == len(run.entry.tests)
            evidence = {s: _evidence(*it[seed]) for s, it in by_split.items() if seed in it}
            judged = judge(evidence, group.criteria, group.thresholds)
            own.append(judged.verdict if is_tested else verdict)
        verdict, count = majority(own)
        is_judged = verdict != Verdict.UNINFORMATIVE and len(group.task.cells) > 1
        summaries[family] = FamilySummary(
            verdict=verdict if is_judged else None,
            verdict_count=count if is_judged else 0,
            splits={split: _over_seeds(by_seed) for split, by_seed in by_split.items()},
        )
    return summaries


def pooled_overlap(test: SplitRecord) -> float:
    """Give the share of inputs that were trained on, in the families that have a skill if any."""
    judged = [_overlap(own) for own in test.families.values() if _seed(own).skill is not None]
    return fmean(judged) if judged else test.overlap


def _overlap(record: FamilyRecord) -> float:
    """Give the greatest overlap, since a window that is the same once normalized is not new."""
    return max(record.overlaps.values())


def pooled_skills(run: StoredRun, split: str) -> Values:
    """Give each example's part in the mean over families. Only their spread is of use."""
    parts = [np.empty(0)]
    for family, rows in _rows_by_family(run, split).items():
        record = run.tests[split].families[family]
        if (skill := _seed(record).skill) is not None:
            parts.append(_skills(record, rows) if skill > 0 else np.zeros(len(rows)))
    return np.concatenate(parts)


def _rows_by_family(run: StoredRun, split: str) -> dict[str, pd.DataFrame]:
    if not (families := run.tests[split].families):
        return {}
    table = run.examples(split)
    return {name: table.loc[table["family"] == name, [ERROR, "loss"]] for name in families}


def _skills(record: FamilyRecord, rows: pd.DataFrame) -> Values:
    """Give each example's skill against the baseline's mean error, which alone is stored."""
    return 1 - np.asarray(rows[ERROR], np.float64) / least_error(record.baselines)


def _evidence(record: FamilyRecord, rows: pd.DataFrame) -> SplitEvidence:
    """Put a family on the scale of verdicts, where a baseline scores 0, and an exact one 1."""
    skill, losses = _seed(record).skill, rows["loss"]
    return SplitEvidence(
        score=1.0 if skill is None else skill,
        baseline=float(skill is None),
        n=record.n,
        not_finite=~np.isfinite(losses.to_numpy(float)) if losses.dtype == float else None,
        overlap=_overlap(record),
    )


def _seed(record: FamilyRecord) -> FamilySeed:
    return FamilySeed(
        error=record.metrics[ERROR],
        baseline=least_error(record.baselines),
        skill=skill_of(record.metrics, record.baselines),
    )


def _over_seeds(by_seed: Mapping[int, tuple[FamilyRecord, pd.DataFrame]]) -> FamilySplit:
    records = [record for record, _ in by_seed.values()]
    seeds = {number: _seed(record) for number, (record, _) in by_seed.items()}
    skills = [Moments.of(_skills(*by_seed[n])) for n in seeds if seeds[n].skill is not None]
    return FamilySplit(
        metrics=average([record.metrics for record in records]),
        baselines={
            name: average([record.baselines[name] for record in records])
            for name in records[0].baselines
        },
        skill=fmean(seed.mean for seed in skills) if skills else None,
        interval=mean_interval(skills, (-np.inf, 1.0)) if skills else None,
        overlaps=average([record.overlaps for record in records]),
        gate=average([record.gate for record in records]),
        seeds=seeds,
    )
