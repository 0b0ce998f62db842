"""A whole kind of evidence: how many different answers a model gives."""

from dataclasses import dataclass

from outrange.verdicts.evidence.base import EvidenceKind
from outrange.verdicts.findings import OnSplit
from outrange.verdicts.wording import sentence


@dataclass(frozen=True)
class Answers:
    different: int
    asked: int


@dataclass(frozen=True)
class Repeats(OnSplit):
    answers: Answers


@sentence.register
def _(found: Repeats) -> str:
    answers = found.answers
    return f"On {found.split}, {answers.different} of {answers.asked} answers differ."


class Variety(EvidenceKind):
    name = "variety"
    record_type = Answers

    def collect(self, model, test):
        answers = [prediction.forced for prediction in model.predict(test.examples, False)]
        return Answers(len(set(answers)), len(answers))

    def findings(self, records):
        return [Repeats(split, own) for split, own in records if own.different < own.asked]
