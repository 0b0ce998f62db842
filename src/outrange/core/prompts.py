"""Few-shot prompts: the same for the model `hf` and for lm-evaluation-harness."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from outrange.core.errors import InputError
from outrange.core.examples import Example, Vocabulary
from outrange.core.options import Natural, Options
from outrange.core.replies import (
    STOP,
    after_scratchpad,
    bytes_read,
    read_reply,
    scratchpad_room,
    symbols_of,
)


class PromptOptions(Options):
    shots: Natural = Field(8, le=10_000)
    """How many worked examples come before each question: the first of the training set."""
    instruction: str = ""
    """Text before the worked examples. With none, they alone show the rule."""


@dataclass(frozen=True)
class Prompter:
    """One example on each line. The line's end stands for the task's end token.

    3 1 4 = 3 1 4
    2 7 =
    """

    vocabulary: Vocabulary
    instruction: str = ""

    def check_task(self, objective: str) -> None:
        if objective != "next-token" or any(STOP in s for s in self.vocabulary.symbols):
            raise InputError(
                "a language model needs a task whose examples are lines of symbols, and this "
                "one's are not. Choose a task such as coper or copy."
            )

    @property
    def end(self) -> str:
        return self.vocabulary.end_mark

    @property
    def preamble(self) -> str:
        return self.instruction and self.instruction + STOP

    def question(self, example: Example) -> str:
        """A language model can only write on, so a sign shows it where the labels begin."""
        if example.is_fed_back or example.input.endswith("="):
            return example.input
        return example.input + self.vocabulary.separator + "="

    def answer(self, example: Example) -> str:
        """The right answer as a language model writes it."""
        separator = self.vocabulary.separator
        return example.written(separator).removesuffix(self.end).removesuffix(separator)

    def text(self, shots: Sequence[Example], example: Example) -> str:
        between = self.vocabulary.separator
        lines = [self.question(shot) + between + self.answer(shot) for shot in shots]
        return self.preamble + STOP.join([*lines, self.question(example)])

    def messages(self, shots: Sequence[Example], example: Example) -> list[dict[str, str]]:
        """For a chat template: each shot is a turn of the user and one of the assistant."""
        turns = [("system", self.preamble)] if self.preamble else []
        for shot in shots:
            turns += [("user", self.question(shot)), ("assistant", self.answer(shot))]
        turns.append(("user", self.question(example)))
        return [{"role": role, "content": text} for role, text in turns]

    def token_limit(self, example: Example) -> int:
        """Enough for any tokenizer: one for each byte that is read."""
        return scratchpad_room(example.scratchpad) + bytes_read(self._room(example))

    def is_over(self, reply: str, example: Example) -> bool:
        """Whether more text could no longer change what `read` gives."""
        separator = self.vocabulary.separator
        final = after_scratchpad(reply, example.scratchpad, separator) or ""
        most = len(symbols_of(self._room(example), separator))
        return STOP in reply or len(symbols_of(final, separator)) > most

    def read(self, reply: str, example: Example) -> str:
        """The reply as the task spells an answer."""
        separator = self.vocabulary.separator
        final = after_scratchpad(reply, example.scratchpad, separator) or reply
        return separator.join(read_reply(final, self._room(example), separator, self.end))

    def _room(self, example: Example) -> str:
        """Text as long as the answer may be. An input with no known target has only its tokens."""
        return example.target or self.vocabulary.decode(example.answer.tolist())
