"""One seed's verdict, how far it holds, and the notes that say why. Runs and files share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from outrange.core.formatting import percent, plural, series
from outrange.verdicts.intervals import SHARE, Sample, mean_interval
from outrange.verdicts.lengths import failing_end, last_kept
from outrange.verdicts.tested import Criteria, Evidence
from outrange.verdicts.thresholds import Thresholds

MIN_EXAMPLES = 10
MAX_OVERLAP = 0.5
_ROUNDING = 1e-9  # a score exactly at a threshold reaches it


@dataclass(frozen=True)
class Judgment:
    verdict: str
    far_verdict: str | None
    """That of the splits which the task has judged apart, if any was tested."""
    holds_to: int | None
    """From the training range upward, the greatest tested length that keeps the threshold."""
    fails_at: int | None
    """The next tested length, if the threshold is not kept there."""
    skill: dict[str, float | None]
    left_out: list[str]
    """The tested splits that cannot count."""
    notes: dict[str, str]
    """Whole sentences, by a key that is the same for the same finding in another seed."""


def judge(splits: Mapping[str, Evidence], criteria: Criteria, thresholds: Thresholds) -> Judgment:
    """`splits` are those that were tested."""
    case = _Case(splits, criteria, thresholds)
    verdict = case.verdict(criteria.outside)
    apart = [name for name in criteria.apart if name in splits]
    far_verdict = case.verdict(apart) if apart else None
    holds_to, fails_at = (None, None) if verdict in ("did-not-fit", "fit") else case.reach()
    case.note_scope(verdict)
    return Judgment(
        verdict=verdict,
        far_verdict=far_verdict,
        holds_to=holds_to,
        fails_at=fails_at,
        skill={name: thresholds.skill(it.score, it.baseline) for name, it in splits.items()},
        left_out=[name for name in splits if name not in case.counted],
        notes=case.notes,
    )


class _Case:
    """The evidence that counts, and the notes that are taken while it is weighed."""

    def __init__(
        self, splits: Mapping[str, Evidence], criteria: Criteria, thresholds: Thresholds
    ) -> None:
        self.tested, self.criteria, self.thresholds = splits, criteria, thresholds
        self.notes: dict[str, str] = {}
        self.not_finite = {
            name: float(split.not_finite.mean())
            for name, split in splits.items()
            if split.not_finite is not None and split.not_finite.any()
        }
        self.counted = self._sift()

    def _sift(self) -> dict[str, Evidence]:
        counted, reasons = {}, dict[str, list[str]]()
        for name, split in self.tested.items():
            if split.repeats:
                self.notes[f"repeats {name}"] = (
                    f"On {name}, {plural(split.repeats, 'row')} with a repeated input did not "
                    "count toward the verdict."
                )
            if name in self.not_finite:
                self.notes[f"not finite {name}"] = (
                    f"The model's output is not finite on {percent(self.not_finite[name])}% of "
                    f"the {name} examples, so they do not show what it learned. Look for an "
                    "overflow."
                )
                if (split := _finite_part(split)).n < MIN_EXAMPLES or split.scores is None:
                    continue
            if reason := self._why_left_out(name, split):
                reasons.setdefault(reason, []).append(name)
            else:
                counted[name] = split
        for reason, names in reasons.items():
            self.notes[f"left out {names}"] = f"The verdict leaves out {series(names)}: {reason}."
        return counted

    def _why_left_out(self, name: str, split: Evidence) -> str | None:
        if split.n < MIN_EXAMPLES:
            return f"too few examples ({split.n}, where a split needs {MIN_EXAMPLES})"
        if name != "id" and split.overlap > MAX_OVERLAP:
            return f"{percent(split.overlap)}% of the inputs were trained on"
        if name != "id" and split.in_earlier_training:
            return "the starting weights were trained on that range"
        if split.baseline >= self.thresholds.uninformative:
            return "a trivial baseline already solves it"
        return None

    def verdict(self, outside: Sequence[str]) -> str:
        if "id" not in self.counted or "id" in self.not_finite:
            return "uninformative"
        if self._falls_short("id", self.thresholds.fit) or self._own_answers_fail("id"):
            return "did-not-fit"
        if not outside and not self.criteria.apart:
            return "fit"
        counted = [name for name in outside if name in self.counted]
        memorized, kept = self._levels()
        # Lists, so that each split that fails has its note.
        short = [name for name in counted if self._falls_short(name, kept)]
        if [n for n in counted if self._falls_short(n, memorized) or self._own_answers_fail(n)]:
            return "memorized"
        if not counted or any(map(self._may_hide_failure, outside)):
            return "uninformative"
        return "partial" if short else "generalizes"

    def _levels(self) -> tuple[float, float]:
        """The skill under which an outside split is memorized, and from which it generalizes."""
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
            self.notes[f"long end {name}"] = (
                f"On {name} it scores {percent(end[1])}% from length {end[0]} on. "
                f"Shorter examples lift the mean to {percent(split.score)}%."
            )
        return end is not None

    def _own_answers_fail(self, name: str) -> bool:
        """The true earlier tokens can carry a model that is lost without them."""
        split = self.counted[name]
        # That headline is meant to forgive answers that stop in the wrong place.
        is_forgiven = self.criteria.headline == "oracle_exact_match"
        if is_forgiven or not self._has_few_right_answers(split) or not split.generated:
            return False
        own, forced, baseline = split.generated
        # Forced answers have most of the possible skill, and its own answers lose half of that.
        fails = forced - baseline >= (1 - baseline) / 2 and own - baseline < (forced - baseline) / 2
        if fails and (name == "id" or not self._falls_short(name, self._levels()[0])):
            self.notes[f"own answers {name}"] = (
                f"On {name} it needs the true earlier tokens: its own answers have a generated "
                f"accuracy of {percent(own)}%, and an exact match of "
                f"{percent(split.wholly_right)}%."
            )
        return fails

    def _has_few_right_answers(self, split: Evidence) -> bool:
        if self.criteria.needs_generation or split.wholly_right is None:
            return False
        return split.wholly_right < split.score / 2

    def _may_hide_failure(self, name: str) -> bool:
        """A split that cannot count stands in the way of a good verdict, unless it looks good."""
        if name in self.not_finite:
            return True
        split = self.tested.get(name)
        if split is None or split.n >= MIN_EXAMPLES:
            return False
        is_solved = split.baseline >= self.thresholds.uninformative
        return split.score < (1 if is_solved else _needed(split, self._levels()[1])) - _ROUNDING

    def reach(self) -> tuple[int | None, int | None]:
        """The length to which it holds, and the next one if it fails there."""
        inside = self.counted.get("id")
        if inside is None or inside.lengths is None or "id" in self.not_finite:
            return None, None
        reached = int(inside.lengths.max())
        lengths = {name: s.lengths for name, s in self.tested.items() if s.lengths is not None}
        longer = [name for name in lengths if lengths[name].max() > reached]
        kept, failed = [reached], []
        for name in sorted(longer, key=lambda name: (lengths[name].min(), lengths[name].max())):
            if name in self.counted or name in self.not_finite:
                own, last = lengths[name], self._last_kept(name, reached) or reached
                kept += own[own <= last].tolist()
                failed += own[own > last].tolist()
            elif self._may_hide_failure(name):
                break
        # Splits may share lengths, and one that passes does not make up for one that fails.
        fails_at = int(min(failed)) if failed else None
        return int(max(n for n in kept if fails_at is None or n < fails_at)), fails_at

    def _last_kept(self, name: str, trained: int) -> int | None:
        """The greatest length of a split that keeps the threshold, among those past training."""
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

    def note_scope(self, verdict: str) -> None:
        """What narrows the verdict, besides the splits that were left out."""
        criteria, notes = self.criteria, self.notes
        if missing := [name for name in ("id", *criteria.outside) if name not in self.tested]:
            notes["missing"] = f"The verdict leaves out {series(missing)}: not tested."
        if not criteria.outside and not criteria.apart:
            notes["no outside"] = "The task has no split outside the training range."
        elif not criteria.outside:
            notes["no outside"] = (
                f"Outside the training range the task has only {series(criteria.apart)}, which is "
                "judged apart, and is tested only where eval.splits names it."
            )
        if changed := self.thresholds.changes():
            notes["thresholds"] = f"The thresholds were changed: {series(changed)}."
        if criteria.told:
            notes["told"] = criteria.told
        if criteria.remark:
            notes["remark"] = criteria.remark
        if verdict not in ("generalizes", "partial", "memorized"):
            return
        outside = {name: self.counted[name] for name in criteria.outside if name in self.counted}
        self._note_lengths(outside)
        if verdict == "memorized":
            return
        counted = {"id": self.counted["id"], **outside}
        if weak := {n: s for n, s in counted.items() if self._has_few_right_answers(s)}:
            shares = [f"{percent(split.wholly_right)}% on {name}" for name, split in weak.items()]
            notes["exact"] = (
                f"Few of its own answers are wholly right: exact match is {series(shares)}."
            )
        if close := [name for name, split in outside.items() if self._is_close(split)]:
            notes["close"] = (
                f"On {series(close)} the score is within sampling noise of the threshold for "
                "generalizes. More examples would settle it."
            )

    def _note_lengths(self, outside: Mapping[str, Evidence]) -> None:
        if (trained := self.counted["id"].lengths) is None:
            return
        longest = {name: s.lengths.max() for name, s in outside.items() if s.lengths is not None}
        shorter = [name for name, length in longest.items() if length < trained.min()]
        if max(longest.values(), default=0) <= trained.max():
            self.notes["no longer"] = "No split in the verdict is longer than the training range."
        if failing := [name for name in shorter if self._falls_short(name, self._levels()[1])]:
            self.notes["shorter"] = (
                f"It falls short below the training range, on {series(failing)}."
            )

    def _is_close(self, split: Evidence) -> bool:
        interval = None if split.scores is None else mean_interval([Sample.of(split.scores)], SHARE)
        return bool(interval and interval[0] < _needed(split, self._levels()[1]) < interval[1])


def _needed(split: Evidence, skill: float) -> float:
    """The score that has this skill."""
    return split.baseline + skill * (1 - split.baseline)


def _finite_part(split: Evidence) -> Evidence:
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
