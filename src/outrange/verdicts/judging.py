"""One seed's verdict, how far it holds, and the findings that say why. Runs and files share it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from outrange.core.formatting import percent
from outrange.verdicts import findings
from outrange.verdicts.evidence.challenge import Challenge
from outrange.verdicts.findings import Finding, Verdict
from outrange.verdicts.intervals import SHARE, Moments, mean_interval
from outrange.verdicts.lengths import Reach, failing_end, last_kept, rungs_kept
from outrange.verdicts.tested import Criteria, SplitEvidence, Values
from outrange.verdicts.thresholds import Thresholds

MIN_EXAMPLES = 10
MAX_OVERLAP = 0.5
# A model that holds to so many times its longest training length has not just learned the range.
FAR_PAST_TRAINING = 4
_ROUNDING = 1e-9  # a score exactly at a threshold reaches it


@dataclass(frozen=True)
class Judgment:
    """What `judge` concludes about one trained model."""

    verdict: Verdict
    far_verdict: Verdict | None
    """That of the splits which the task has judged apart, if any was tested."""
    reach: Reach
    skill: dict[str, float | None]
    left_out: list[str]
    """The tested splits that cannot count."""
    findings: list[Finding]


def judge(
    splits: Mapping[str, SplitEvidence],
    criteria: Criteria,
    thresholds: Thresholds,
    others: Iterable[Finding] = (),
    challenge: Challenge | None = None,
) -> Judgment:
    """Reach a verdict from the `splits` that were tested, wherever their answers came from.

    `others` are the findings of other evidence about the same model. A `challenge` can turn
    `generalizes` into `brittle`.
    """
    case = _Case(splits, criteria, thresholds)
    verdict = case.verdict(criteria.outside)
    if verdict == Verdict.GENERALIZES and challenge and case.is_brittle(challenge):
        verdict = Verdict.BRITTLE
    apart = [name for name in criteria.apart if name in splits]
    far_verdict = case.verdict(apart) if apart else None
    reach = Reach() if verdict in (Verdict.DID_NOT_FIT, Verdict.FIT) else case.reach()
    case.note_scope(verdict)
    return Judgment(
        verdict=verdict,
        far_verdict=far_verdict,
        reach=reach,
        skill={name: thresholds.skill(it.score, it.baseline) for name, it in splits.items()},
        left_out=[name for name in splits if name not in case.counted],
        findings=[*case.findings.values(), *others],
    )


class _Case:
    """The evidence that counts, and the findings that are noted while it is weighed."""

    def __init__(
        self, splits: Mapping[str, SplitEvidence], criteria: Criteria, thresholds: Thresholds
    ) -> None:
        self.tested, self.criteria, self.thresholds = splits, criteria, thresholds
        self.findings: dict[object, Finding] = {}
        self.not_finite = {
            name: float(split.not_finite.mean())
            for name, split in splits.items()
            if split.not_finite is not None and split.not_finite.any()
        }
        self.counted = self._sift()

    def _note(self, finding: Finding) -> None:
        self.findings[finding.key] = finding

    def _sift(self) -> dict[str, SplitEvidence]:
        """Keep the splits that can count, and note why each of the others cannot."""
        counted, reasons = {}, dict[findings.LeftOut, list[str]]()
        for name, split in self.tested.items():
            if split.repeats:
                self._note(findings.RepeatedRows(name, split.repeats))
            if name in self.not_finite:
                self._note(findings.NotFinite(name, self.not_finite[name]))
                if (split := _finite_part(split)).n < MIN_EXAMPLES or split.scores is None:
                    continue
            if reason := self._why_left_out(name, split):
                reasons.setdefault(reason, []).append(name)
            else:
                counted[name] = split
        for reason, names in reasons.items():
            self._note(replace(reason, splits=tuple(names)))
        return counted

    def _why_left_out(self, name: str, split: SplitEvidence) -> findings.LeftOut | None:
        """Give the reason without the split's name, so that splits can share one."""
        if split.n < MIN_EXAMPLES:
            return findings.TooFewExamples((), split.n, MIN_EXAMPLES)
        if name != "id" and split.overlap > MAX_OVERLAP:
            # Shares that read alike are one reason.
            return findings.TrainedOn((), float(percent(split.overlap)) / 100)
        if name != "id" and split.in_earlier_training:
            return findings.TrainedOnEarlier(())
        if split.baseline >= self.thresholds.uninformative:
            return findings.SolvedByBaseline(())
        return None

    def verdict(self, outside: Sequence[str]) -> Verdict:
        if "id" not in self.counted or "id" in self.not_finite:
            return Verdict.UNINFORMATIVE
        if self._falls_short("id", self.thresholds.fit) or self._own_answers_fail("id"):
            return Verdict.DID_NOT_FIT
        if not outside and not self.criteria.apart:
            return Verdict.FIT
        counted = [name for name in outside if name in self.counted]
        memorized, kept = self._levels()
        # Lists, so that each split that fails has its note.
        short = [name for name in counted if self._falls_short(name, kept)]
        lost = [n for n in counted if self._falls_short(n, memorized) or self._own_answers_fail(n)]
        if lost:
            failing = [*lost, *filter(self._may_hide_failure, outside)]
            return Verdict.PARTIAL if self._only_drifts(failing) else Verdict.MEMORIZED
        if not counted or any(map(self._may_hide_failure, outside)):
            return Verdict.UNINFORMATIVE
        return Verdict.PARTIAL if short else Verdict.GENERALIZES

    def is_brittle(self, challenge: Challenge) -> bool:
        """Tell whether some family's score is clearly under the least that any split needs.

        A family's own baseline does not raise that bar: a constant may be right on most of it.
        """
        counted = [name for name in ("id", *self.criteria.outside) if name in self.counted]
        needed = min(_needed(self.counted[name], self._levels()[1]) for name in counted)
        weak = list(challenge.weak_families(counted, needed))
        for finding in weak:
            self._note(finding)
        return bool(weak)

    def _only_drifts(self, failing: Sequence[str]) -> bool:
        """Tell whether it holds far past training, and all these splits go further still."""
        holds_to, trained = self.reach().holds_to, self._longest("id")
        if holds_to is None or any(split.in_earlier_training for split in self.tested.values()):
            return False
        if holds_to < FAR_PAST_TRAINING * trained or min(map(self._longest, failing)) <= holds_to:
            return False
        self._note(findings.Drifts(trained, holds_to))
        return True

    def _longest(self, name: str) -> int:
        """Give a split's greatest length, or 0 if it has no lengths."""
        if (split := self.tested[name]).ladder:
            return split.ladder.longest
        return 0 if split.lengths is None else int(split.lengths.max())

    def _levels(self) -> tuple[float, float]:
        """Give the skill under which an outside split is memorized, and from which it passes."""
        inside = self.counted["id"]
        skill = (inside.score - inside.baseline) / (1 - inside.baseline)
        return skill * self.thresholds.memorized, skill * self.thresholds.generalizes

    def _falls_short(self, name: str, skill: float) -> bool:
        split = self.counted[name]
        needed = _needed(split, skill)
        if split.score < needed - _ROUNDING:
            return True
        if split.scores is None or split.lengths is None:
            return False
        if end := failing_end(split.lengths, split.scores, needed):
            self._note(findings.FailingEnd(name, *end, split.score))
        return end is not None

    def _own_answers_fail(self, name: str) -> bool:
        """Tell whether the true earlier tokens carry a model that is lost without them."""
        split = self.counted[name]
        # That headline is meant to forgive answers that stop in the wrong place.
        is_forgiven = self.criteria.headline == "oracle_exact_match"
        if is_forgiven or not self._has_few_right_answers(split) or not split.generated:
            return False
        own, forced, baseline = split.generated
        # Forced answers have most of the possible skill, and its own answers lose half of that.
        fails = forced - baseline >= (1 - baseline) / 2 and own - baseline < (forced - baseline) / 2
        if fails and (name == "id" or not self._falls_short(name, self._levels()[0])):
            self._note(findings.NeedsTrueTokens(name, own, split.wholly_right))
        return fails

    def _has_few_right_answers(self, split: SplitEvidence) -> bool:
        if self.criteria.needs_generation or split.wholly_right is None:
            return False
        return split.wholly_right < split.score / 2

    def _may_hide_failure(self, name: str) -> bool:
        """Tell whether a split that cannot count looks bad enough to bar a good verdict."""
        if name in self.not_finite:
            return True
        split = self.tested.get(name)
        if split is None or split.n >= MIN_EXAMPLES:
            return False
        is_solved = split.baseline >= self.thresholds.uninformative
        return split.score < (1 if is_solved else _needed(split, self._levels()[1])) - _ROUNDING

    def reach(self) -> Reach:
        """Go up through the splits that are longer than training, as far as they can be trusted."""
        inside = self.counted.get("id")
        if inside is None or inside.lengths is None or "id" in self.not_finite:
            return Reach()
        trained = self._longest("id")
        lengths = {name: s.lengths for name, s in self.tested.items() if s.lengths is not None}
        longer = [name for name in lengths if self._longest(name) > trained]
        found = [(trained, True)]
        for name in sorted(longer, key=lambda name: (lengths[name].min(), lengths[name].max())):
            if name in self.counted or name in self.not_finite:
                found += self._on_ladder(name) or self._on_examples(name, lengths[name], trained)
            elif self._may_hide_failure(name):
                break
        return Reach.between(found)

    def _on_ladder(self, name: str) -> list[tuple[int, bool]]:
        """Give each of a split's rungs, and whether it keeps the threshold."""
        split, kept = self.tested[name], self._levels()[1]
        if not split.ladder or split.lengths is None:
            return []
        if any(rung.n < MIN_EXAMPLES for rung in split.ladder.rungs):
            return []
        found = list(rungs_kept(split.ladder, split, kept, self.thresholds.uninformative))
        # The ladder must not outvote the split, which has more examples, and maybe harder ones.
        if name in self.counted and self._own_answers_fail(name):
            return [(n, is_kept and n < split.lengths.min()) for n, is_kept in found]
        if found and (name in self.not_finite or self._falls_short(name, kept)):
            found.append((split.ladder.longest, False))
        elif found and found[-1][1] and split.ladder.rungs[-1].length < split.lengths.max():
            # The climb ended by the usual thresholds, and this study's are milder.
            found.append((int(split.lengths.max()), True))
        return found

    def _on_examples(self, name: str, lengths: Values, trained: int) -> list[tuple[int, bool]]:
        """Estimate the same for each length that the split's examples happen to have."""
        self._note(findings.NoLadder())
        last = self._last_kept(name, trained) or trained
        return [(int(length), length <= last) for length in np.unique(lengths)]

    def _last_kept(self, name: str, trained: int) -> int | None:
        """Find a split's greatest length past training that keeps the threshold."""
        split, kept = self.tested[name], self._levels()[1]
        if split.scores is None or split.lengths is None:
            return None
        if name in self.counted and self._own_answers_fail(name):
            return None
        scores = split.scores if split.not_finite is None else split.scores * ~split.not_finite
        longer, needed = split.lengths > trained, _needed(split, kept)
        lengths, scores = split.lengths[longer], scores[longer]
        end = failing_end(lengths, scores, needed)
        holds = scores.mean() >= needed - _ROUNDING and not end
        if name not in self.not_finite and (holds or not self._falls_short(name, kept)):
            return int(lengths.max())
        before = lengths <= (end[0] if end else np.inf)
        return last_kept(lengths[before], scores[before], needed, MIN_EXAMPLES)

    def note_scope(self, verdict: Verdict) -> None:
        """Note what narrows the verdict, besides the splits that were left out."""
        criteria = self.criteria
        if missing := [name for name in ("id", *criteria.outside) if name not in self.tested]:
            self._note(findings.NotTested(tuple(missing)))
        if not criteria.outside:
            self._note(findings.NoOutsideSplit(criteria.apart))
        if changes := self.thresholds.changes():
            self._note(findings.ChangedThresholds(changes))
        if criteria.told:
            self._note(findings.Remark("told", criteria.told))
        if criteria.remark:
            self._note(findings.Remark("remark", criteria.remark))
        if not verdict.is_of_outside:
            return
        outside = {name: self.counted[name] for name in criteria.outside if name in self.counted}
        self._note_lengths(outside)
        if verdict == Verdict.MEMORIZED:
            return
        counted = {"id": self.counted["id"], **outside}
        if few := {n: s.wholly_right for n, s in counted.items() if self._has_few_right_answers(s)}:
            self._note(findings.FewWhollyRight(few))
        if close := [name for name, split in outside.items() if self._is_close(split)]:
            self._note(findings.CloseToThreshold(tuple(close)))

    def _note_lengths(self, outside: Mapping[str, SplitEvidence]) -> None:
        if (trained := self.counted["id"].lengths) is None:
            return
        longest = {name: s.lengths.max() for name, s in outside.items() if s.lengths is not None}
        shorter = [name for name, length in longest.items() if length < trained.min()]
        if max(longest.values(), default=0) <= trained.max():
            self._note(findings.NoLongerSplit())
        if failing := [name for name in shorter if self._falls_short(name, self._levels()[1])]:
            self._note(findings.FailsWhenShorter(tuple(failing)))

    def _is_close(self, split: SplitEvidence) -> bool:
        interval = (
            None if split.scores is None else mean_interval([Moments.of(split.scores)], SHARE)
        )
        return bool(interval and interval[0] < _needed(split, self._levels()[1]) < interval[1])


def _needed(split: SplitEvidence, skill: float) -> float:
    """Give the score that has this skill."""
    return split.baseline + skill * (1 - split.baseline)


def _finite_part(split: SplitEvidence) -> SplitEvidence:
    assert split.not_finite is not None
    finite = ~split.not_finite
    if split.scores is None or not finite.any():
        return replace(split, n=int(finite.sum()))
    return replace(
        split,
        score=float(np.mean(split.scores[finite])),
        n=int(finite.sum()),
        scores=split.scores[finite],
        lengths=None if split.lengths is None else split.lengths[finite],
        wholly_right=None,
    )
