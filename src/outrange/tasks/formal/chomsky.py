"""The base of the fifteen tasks of Delétang et al. 2023, which follow the authors' code."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import model_validator

from outrange.core.errors import InputError
from outrange.core.metrics import PaperScore
from outrange.core.options import NotInRunName
from outrange.tasks.base import TaskOptions, TrainExamples
from outrange.tasks.length.base import Integers, LengthOptions, Lengths, LengthTask

BITS, DIGITS = "01", "01234"
MODULUS = len(DIGITS)
SCORED_LENGTHS, SOLVED_AT = (41, 500), 0.9


class ChomskyOptions(LengthOptions):
    train_examples: TrainExamples = "fresh"
    """The size of a fixed training set, or "fresh" for new examples at every step."""
    train_lengths: Lengths = (1, 40)
    """The shortest and the longest length of `train`, `val` and `id`."""
    test_lengths: Annotated[tuple[Lengths, ...], NotInRunName] = ((41, 100), (101, 200), (201, 500))
    """A list of [shortest, longest]. Each is a split, named as in 41-100. The paper's score needs
    splits that together cover exactly 41 to 500."""
    feed_back: bool = False
    """The model reads each token of the answer before it gives the next. By default it gives the
    answer at blanks after the input, as in the paper."""

    @model_validator(mode="after")
    def _keeps_its_end_mark(self) -> Self:
        if not self.end_token:
            raise ValueError(
                "only answers whose length varies end in #, and they need it. Unset end_token."
            )
        return self


class ChomskyTask(LengthTask[ChomskyOptions]):
    """A length task with the paper's lengths, answer form and score."""

    options_class: ClassVar[type[TaskOptions]] = ChomskyOptions
    end_mark: str | None = None

    def __init__(self, options: ChomskyOptions) -> None:
        self.form = "fed-back" if options.feed_back else "blanks"
        self.separator = "" if options.anchors == "none" else " "
        super().__init__(options)
        self.paper_score = self._paper_score()

    def _paper_score(self) -> PaperScore | None:
        """Give the paper's mean over lengths, in which a split weighs as many as it has."""
        low, high = SCORED_LENGTHS
        ranges = dict(zip(self.outside_splits, sorted(self.options.test_lengths), strict=True))
        inside = {
            split: len(self.lengths_in(first, last))
            for split, (first, last) in ranges.items()
            if low <= first and last <= high
        }
        if sum(inside.values()) < len(self.lengths_in(low, high)):
            return None
        # The paper gives a model no true earlier tokens.
        metric = "generated_accuracy" if self.options.feed_back else "token_accuracy"
        return PaperScore(f"{low}-{high}", metric, dict(inside), SOLVED_AT)

    def sources(self, values: Integers) -> Sequence[int]:
        return ()


def malformed(shape: str) -> InputError:
    """Make the error for a typed input that lacks the task's shape."""
    return InputError(f"an input of this task is {shape}.")
