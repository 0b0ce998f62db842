"""Parses text into a well-typed program, or raises an error that marks the place."""

import re
from typing import NoReturn

from outrange.core.errors import InputError, shorten, unknown
from outrange.rasp.language import WORDS, Program

MAX_CHARACTERS = 10_000
MAX_DEPTH = 50
_TOKEN = re.compile(r"\w+|\S")
_CONTEXT = 35


def parse_program(text: str) -> Program:
    """Parses a RASP-L program, or raises an InputError that marks the place of the fault.

    Args:
        text: The program, as in `sel_width(select(inp, inp, is_equal))`.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"the program has {len(text):,} characters, past the limit of {MAX_CHARACTERS:,}. "
            f"Write a shorter one, nested at most {MAX_DEPTH} deep."
        )
    parser = _Parser(text)
    program = parser.read("sequence", depth=1)
    if parser.token:
        parser.fail(f"the program has ended, but {parser.found} follows. Remove the rest.")
    return program


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = _TOKEN.finditer(text)
        self.advance()

    def advance(self) -> None:
        match = next(self.matches, None)
        self.token = match[0] if match else ""
        self.place = match.start() if match else len(self.text)

    @property
    def found(self) -> str:
        return repr(shorten(self.token)) if self.token else "the end"

    def read(self, kind: str, depth: int) -> Program:
        if depth > MAX_DEPTH:
            self.fail(f"calls are nested past the limit of {MAX_DEPTH}. Write a shallower program.")
        word = self.token
        self.check_word(kind)
        self.advance()
        parameters = WORDS[word].parameters
        if not parameters:
            if self.token == "(":
                self.fail(f"{word} takes no arguments. Remove the parentheses.")
            return Program(word)
        arguments = []
        for number, parameter in enumerate(parameters):
            self.skip("," if number else "(", word)
            arguments.append(self.read(parameter, depth + 1))
        self.skip(")", word)
        return Program(word, tuple(arguments))

    def check_word(self, kind: str) -> None:
        choices = [word for word, signature in WORDS.items() if signature.kind == kind]
        if self.token in choices:
            return
        if self.token in WORDS:
            found = f"the {WORDS[self.token].kind} {self.token}"
        elif self.token.isidentifier():
            self.fail(unknown(kind, shorten(self.token), choices))
        else:
            found = self.found
        article = "an" if kind == "operator" else "a"
        self.fail(f"expected {article} {kind}, found {found}. Choose from: {', '.join(choices)}.")

    def skip(self, mark: str, word: str) -> None:
        if self.token != mark:
            usage = f"{word}({', '.join(WORDS[word].parameters)})"
            self.fail(f"expected {mark!r}, found {self.found}. Write {usage}.")
        self.advance()

    def fail(self, problem: str) -> NoReturn:
        start, stop = max(0, self.place - _CONTEXT), self.place + _CONTEXT
        before = ("…" if start else "") + self.text[start : self.place]
        after = self.text[self.place : stop] + ("…" if stop < len(self.text) else "")
        excerpt = "".join(c if c.isprintable() else " " for c in before + after)
        caret = " " * len(before) + "^"
        raise InputError(f"at character {self.place + 1}: {problem}\n  {excerpt}\n  {caret}")
