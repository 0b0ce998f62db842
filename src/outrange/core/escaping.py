"""Keeps a user's words as text, wherever they are shown. The page's templates escape their own."""

import re

_LATEX = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    # After a line break, these would be read as its options.
    **{special: f"{{{special}}}" for special in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "–": r"\textendash{}",
    '"': r"\texttt{\char34}",
}


def printable(text: str) -> str:
    """A control character would steer a terminal, and has no glyph."""
    return "".join(c if c.isprintable() else " " for c in text)


def without_controls(document: str) -> str:
    """For a whole file, which keeps its line breaks."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", document)


def for_spreadsheet(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_latex(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(_LATEX))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # a pair would become one dash or quote
