"""Typed verdicts and findings, and their words."""

import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest

import outrange
from outrange.verdicts import findings
from outrange.verdicts.findings import OnSplit, Remark, Tuned, Verdict
from outrange.verdicts.judging import judge
from outrange.verdicts.notes import is_of_tuning
from outrange.verdicts.results import load_results
from outrange.verdicts.summarizing import summarize
from outrange.verdicts.tested import Criteria, SplitEvidence
from outrange.verdicts.wording import Note, sentence

STUDY = Path(__file__).parents[1] / "fixtures" / "verdicts" / "format-1"


def test_a_verdict_passes_for_its_name():
    verdict = Verdict.DID_NOT_FIT
    assert {"did-not-fit": 1}[verdict] == 1
    assert (f"{verdict}", repr(verdict)) == ("did-not-fit", "'did-not-fit'")
    assert json.dumps({verdict: verdict}) == '{"did-not-fit": "did-not-fit"}'


def test_every_finding_has_its_sentence():
    kinds = {it for it in vars(findings).values() if isinstance(it, type)}
    unworded = {it for it in kinds if issubclass(it, findings.Finding)} - set(sentence.registry)
    assert unworded == {findings.Finding, OnSplit, findings.LeftOut}


def test_a_new_kind_of_finding_brings_its_own_sentence():
    @dataclass(frozen=True)
    class Slow(OnSplit):
        seconds: int

    with pytest.raises(NotImplementedError, match="Slow"):
        sentence(Slow("id", 3))
    sentence.register(Slow, lambda found: f"It took {found.seconds} s on {found.split}.")
    splits = {name: SplitEvidence(1.0, 0.0, 100) for name in ("id", "far")}
    found = judge(splits, Criteria("score", ("far",)), outrange.Thresholds(), [Slow("id", 3)])
    assert list(map(sentence, found.findings)) == ["It took 3 s on id."]


def test_a_note_is_known_by_its_finding_and_not_by_its_words():
    tuned = Note.of(Tuned(2, {"train.learning_rate": 0.1}))
    assert is_of_tuning(pickle.loads(pickle.dumps(tuned)))
    assert not is_of_tuning(Note.of(Remark("remark", str(tuned))))


def test_a_study_and_a_file_of_its_answers_get_one_verdict(tmp_path):
    results, verdicts = load_results([STUDY]), set()
    for stored, group in zip(results.groups, summarize(results).groups, strict=True):
        run, seed, task = stored.runs[0], group.runs[0], stored.task.config
        if seed.verdict.is_of_stopped_run:
            continue
        file = tmp_path / "answers.jsonl"
        tables = [run.examples(split)[["input", "target", "pred"]] for split in run.tests]
        file.write_text("".join(it.to_json(orient="records", lines=True) for it in tables))
        scored = outrange.score(task.name, file, task.options)
        assert (scored.verdict, scored.holds_to) == (seed.verdict, seed.holds_to)
        verdicts.add(scored.verdict)
    assert len(verdicts) > 1
