"""Finds the answer in what another program wrote, and spells it as the task does.

One rule reads a whole file, and no step sees a row's target, so none can favor a right answer.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from statistics import median_low
from typing import Any, NamedTuple

from outrange.core.errors import InputError, shorten
from outrange.core.examples import Example, Prediction, Vocabulary, split_tokens

_STOP = (
    r"</s>|<eos>|<eot>|<end_of_turn>|\[(?:eos|sep)\]|<\W(?:end\w*|im_end|eo[st]\w*|return)\W>"
    r"|<\Wend\Wof\Wsentence\W>"
)
_FILLER = r"<(?:pad|s|bos|sos)>|\[(?:pad|cls|bos)\]|<\|\w{1,40}\|>"
_STOPS = re.compile(_STOP, re.IGNORECASE)
_SPECIAL = re.compile(f"({_STOP}|{_FILLER})", re.IGNORECASE)
_UNKNOWN = re.compile(r"<unk>|\[unk\]", re.IGNORECASE)
_REPLY_BEGINS = re.compile(
    r"(?=[<\[am])"  # the first character, so that a long thought is passed over quickly
    r"(?:<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model|\[/INST\]"
    r"|<\Wassistant\W>|^(?:assistant|model)\n|^assistant:)",
    re.IGNORECASE | re.MULTILINE,
)
# A tokenizer that skips special tokens leaves only the names of the turns.
_QUESTION_BEGINS = re.compile(
    r"(?:user|human)(?:<\|end_header_id\|>|\W?>|\r?\n)|^(?:user|human):|\[INST\](?:.*<</SYS>>)?",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_QUESTION_ENDS = re.compile(
    rf"{_STOP}|<\|\w+\|>|<\Wassistant\W>|\[/INST\]|(?:assistant:?|^model)\s*$|^assistant:",
    re.IGNORECASE | re.MULTILINE,
)
# gpt-oss thinks in one channel and answers in another, with or without their special tokens.
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final\s*<\|message\|>|assistantfinal|^final(?![a-z\s])")
_ANALYSIS_CHANNEL = re.compile(r"<\|channel\|>analysis|^analysis[A-Z]")
_THOUGHT_ENDS = re.compile(r"</(?:think|thinking|reasoning)>|\[/think\]", re.IGNORECASE)
_THOUGHT_BEGINS = re.compile(r"<(?:think|thinking|reasoning)>|\[think\]", re.IGNORECASE)
_MARKED = re.compile(
    r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*+)\}|<answer>((?:(?!</?answer>).)*+)</answer>"
    r"|^####[ ]*([^\n]+)|\banswer(?:\s+is\b:?|\**:)[\s*]*+(?![$\\`<\[(]*(?:\\boxed|<answer))"
    r"((?:(?!\banswer\b|\\boxed)[^\n])+)",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_TEX = re.compile(r"\\(?:text|mathrm|mathtt|texttt)\{([^{}]*)\}")
_LIST = re.compile(r"(?:tensor|array)?\(?\[+([^\[\]]*)\]+(?:,[^\[\]]*)?\)?|\(([^()]*)\)")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,]+)""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_SCALAR = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|([^\s,\[\]{}"']++)""")
_DECORATION = "*`$\"'."


class Answer(NamedTuple):
    """An answer as it was read from a cell."""

    text: str
    changes: tuple[str, ...] = ()
    """What was done, each as the start of a sentence that goes on "in 7 rows"."""
    is_foreign: bool = False
    """It holds something besides the task's symbols, in which a right answer may be hidden."""


@dataclass(frozen=True)
class Spelling:
    """How a task writes its answers."""

    symbols: frozenset[str]
    separator: str
    end: str
    takes_numbers: bool
    """Any number is a symbol too."""

    def tokens(self, text: str) -> Sequence[str]:
        return split_tokens(text, self.separator)

    def without_end(self, text: str) -> str:
        return text.removesuffix(self.end).removesuffix(self.separator)

    def knows(self, token: str) -> bool:
        return token in self.symbols or (self.takes_numbers and is_number(token))

    def spells(self, text: str) -> bool:
        tokens = self.tokens(text)
        return self.symbols.issuperset(tokens) or all(map(self.knows, tokens))

    @cached_property
    def decoration(self) -> str:
        return "".join(mark for mark in _DECORATION if mark not in self.symbols)

    @cached_property
    def needs_separator(self) -> bool:
        """Whether 12 could be one symbol as well as two."""
        longer = (symbol for symbol in self.symbols if len(symbol) > 1)
        return self.takes_numbers or any(map(self.symbols.issuperset, longer))

    def respell(self, text: str) -> str:
        """Use the task's separator and case, if that leaves nothing but its symbols."""
        plain = unicodedata.normalize("NFKC", text).replace("−", "-")
        for form in text, plain, plain.lower(), plain.upper():
            for words in self._divisions(form):
                if words and all(map(self.knows, words)):
                    return self.separator.join(words)
        return text

    def _divisions(self, text: str) -> Iterator[list[str]]:
        ended = bool(self.end) and text.endswith(self.end)
        content, end = (text.removesuffix(self.end), [self.end]) if ended else (text, [])
        words = content.split()
        yield [*words, *end]
        if listed := _LIST.fullmatch(_NUMPY_SCALAR.sub(r"\1", content).strip()):
            items = ["".join(item) for item in _ITEM.findall(listed[1] or listed[2] or "")]
            yield [*items, *end]
            if len(items) == 1:  # one reply, as a batch's decoding gives it
                yield from self._divisions(items[0] + "".join(end))
        elif "," not in self.symbols:
            yield [*content.replace(",", " ").split(), *end]
        if not self.separator or (len(words) == 1 and not self.needs_separator):
            yield [*"".join(words), *end]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def count_answers(text: str, target: str, spelling: Spelling) -> int:
    """Count a cell's answers: a list may be of one answer's tokens, or of several answers.

    It goes by their lengths, and only ever leads to a refusal.
    """
    if text[:1] + text[-1:] != "[]" or spelling.spells(text):
        return 1
    items = ["".join(item) for item in _SCALAR.findall(text)]
    is_flat = not _SCALAR.sub("", text[1:-1]).replace(",", "").strip()
    if not is_flat or any(item == spelling.end or _SPECIAL.fullmatch(item) for item in items):
        return 1
    size, *sizes = (len(spelling.tokens(spelling.without_end(it))) for it in (target, *items))
    return len(items) if sizes and 2 * median_low(sizes) > size else 1


def read_answers(
    texts: Sequence[str], examples: Sequence[Example], spelling: Spelling, forms: Sequence[bool]
) -> list[Answer]:
    """Read the answers of one column.

    `forms` says of each row whether its target is written with the end mark. A file may join rows
    that have it, as exported ones do, with a dataset's own rows.
    """
    replies = [
        text if spelling.spells(text) else (_reply_in_chat(text, example.input) or text).strip()
        for text, example in zip(texts, examples, strict=True)
    ]
    echoes = _may_echo(replies, examples, spelling)
    found = [
        _read(text, example.input, echoes, spelling)
        for text, example in zip(texts, examples, strict=True)
    ]
    if _begin_with_sign([answer.text for answer in found], examples):
        found = [a._replace(is_foreign=a.is_foreign or a.text.startswith("=")) for a in found]
    # Where the writer kept the end token, an answer without it has failed to stop.
    rows, ended = Counter(forms), Counter(compress(forms, (spelling.end in t for t in texts)))
    return [
        answer if 10 * ended[form] > rows[form] else _ended(answer, spelling)
        for answer, form in zip(found, forms, strict=True)
    ]


def _ended(answer: Answer, spelling: Spelling) -> Answer:
    if not answer.text or answer.text.endswith(spelling.end):
        return answer
    change = f"The end of the text was taken for {spelling.end}"
    text = spelling.separator.join([answer.text, spelling.end])
    return Answer(text, (*answer.changes, change), answer.is_foreign)


def _may_echo(texts: Sequence[str], examples: Sequence[Example], spelling: Spelling) -> bool:
    """Tell whether an input in a reply is the prompt. In some tasks, answers begin with it."""
    closers = {token for e in examples for token in spelling.tokens(e.input)[-1:]}
    in_answers = {token for e in examples for token in spelling.tokens(e.target)}
    if not spelling.takes_numbers and closers.isdisjoint(in_answers):
        return True
    replies = sum(bool(_after(e.input, text)) for text, e in zip(texts, examples, strict=True))
    return 2 * replies > len(examples) > 2 * sum(bool(_after(e.input, e.target)) for e in examples)


def _begin_with_sign(texts: Sequence[str], examples: Sequence[Example]) -> bool:
    """Tell whether most answers begin with an equals sign that no target has.

    A script may have left it there, or the model may repeat each token that it reads.
    """
    if any(example.target.startswith("=") for example in examples):
        return False
    return 2 * sum(text.startswith("=") for text in texts) > len(texts)


def _after(prompt: str, text: str) -> str | None:
    """Give what follows the prompt, if a line begins with it, however either is spaced."""
    bare, packed = "".join(prompt.split()), "".join(text.split())
    if not bare or bare not in packed:
        return None
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if "".join(line.split()).startswith(bare):
            places = [place for place, sign in enumerate(line) if not sign.isspace()]
            return "\n".join([line[places[len(bare) - 1] + 1 :], *lines[number + 1 :]]).strip()
    return None


def _read(text: str, question: str, echoes: bool, spelling: Spelling) -> Answer:
    prompt = question if echoes else ""
    if spelling.spells(text) and _after(prompt, text) is None:
        return Answer(text)
    changes: list[str] = []

    def change(to: str | None, what: str) -> None:
        nonlocal text
        if to is not None and to.strip() != text:
            text = to.strip()
            changes.append(what)

    if not spelling.spells(text):
        change(_reply_in_chat(text, question), "The chat's other turns were removed")
    if ("final" in text or "analysis" in text) and not spelling.spells(text):
        change(_FINAL_CHANNEL.split(text)[-1], "The text of the final channel was taken")
        if _ANALYSIS_CHANNEL.search(text):
            return Answer("", ("The final channel never began, which leaves no answer,",))
    change(_THOUGHT_ENDS.split(text)[-1], "A think block was removed")
    if _THOUGHT_BEGINS.search(text):
        return Answer("", ("A think block never ended, which leaves no answer,",))
    whole = text
    change(_without_special_tokens(text, spelling), "Special tokens were removed")
    is_cut = len(_SPECIAL.sub("", whole).split()) > len(_SPECIAL.sub("", text).split())
    if (rest := _after(prompt, text)) is not None:
        # A language model's prompt ends in this sign, even where the task's input has none.
        sign = "" if prompt.endswith("=") else "="
        change(rest.removeprefix(sign), "The repeated input was removed")
        if is_cut and not text:  # a chat of another form: the stop ended the question's turn
            return Answer(whole, is_foreign=True)
    if not spelling.spells(text):
        change(_marked(text), "The text around a marked answer was removed")
    if not _LIST.fullmatch(text) and spelling.spells(_bare(text.partition("\n")[0], spelling)):
        change(text.partition("\n")[0], "The lines after the first were removed")
    if not spelling.spells(text):
        if spelling.end and spelling.end in text:
            cut = "".join(text.partition(spelling.end)[:2])
            if not spelling.spells(_bare(text, spelling)):
                change(cut, f"What followed {spelling.end} was removed")
        change(_bare(text, spelling), "Spaces, brackets or other marks were changed to the task's")
    known = spelling.separator.join(filter(None, spelling.tokens(_UNKNOWN.sub("", text))))
    return Answer(text, tuple(changes), not spelling.spells(known))


def question_in_chat(prompt: str) -> str | None:
    """Find the user's last turn in a prompt that a chat template has filled."""
    _, *turns = _QUESTION_BEGINS.split(prompt)
    return _QUESTION_ENDS.split(turns[-1], maxsplit=1)[0].strip() if turns else None


def _reply_in_chat(text: str, prompt: str) -> str | None:
    """Find the reply to the input in a chat. Others are worked examples, or the model ran on."""
    turns = _REPLY_BEGINS.split(text)
    asked = "".join(prompt.rstrip("= ").split())
    replies = [reply for before, reply in pairwise(turns) if asked in "".join(before.split())]
    if replies:
        return replies[-1]
    return turns[1] if len(turns) > 1 and not _SPECIAL.sub("", turns[0]).strip() else None


def _bare(text: str, spelling: Spelling) -> str:
    inner = _TEX.sub(r"\1", text).strip(spelling.decoration + " ")
    respelled = spelling.respell(inner)
    return respelled if spelling.spells(respelled) else text


def _marked(text: str) -> str | None:
    """Find the last marked answer. The best one would favor a model that gives several."""
    if marked := _MARKED.findall(text):
        return "".join(marked[-1])
    return fenced[-1] if (fenced := _FENCED.findall(text)) else None


def _without_special_tokens(text: str, spelling: Spelling) -> str:
    """Remove special tokens around the answer. One within it is a wrong token."""
    parts = _SPECIAL.split(text)  # text and tokens by turns
    content = [
        place
        for place, part in enumerate(parts)
        if (part in spelling.symbols if place % 2 else part.strip())
    ]
    if not content:
        return ""
    stops = (p for p in range(content[0] | 1, len(parts), 2) if _STOPS.fullmatch(parts[p]))
    stop = next((place for place in stops if place not in content), len(parts))
    return "".join(parts[content[0] : max(p for p in content if p < stop) + 1])


def as_predictions(given: Any, examples: Sequence[Example], known: Vocabulary) -> list[Prediction]:
    """Check what a user's function has answered. Each plain text is spelled as the task does."""
    answers = list(given) if hasattr(given, "__iter__") and not isinstance(given, str) else []
    if len(answers) != len(examples) or not all(isinstance(a, str | Prediction) for a in answers):
        found = shorten(repr(answers or given), 60)
        raise InputError(
            f"the model gave {found} for {len(examples):,} inputs. "
            f"Return a list with one text for each, such as {shorten(examples[0].target)!r}."
        )
    spelling = Spelling(frozenset(known.symbols), known.separator, known.end_mark, False)

    def read(text: str) -> Prediction:
        text = text if spelling.spells(text) else spelling.respell(text.strip())
        steps, text = known.split_scratchpad(text) or (None, text)
        if not text.endswith(known.end_mark):  # the end of the text is the end of the answer
            text = known.separator.join(filter(None, [text, known.end_mark]))
        return Prediction(text, text, scratchpad=steps)

    return [read(answer) if isinstance(answer, str) else answer for answer in answers]
