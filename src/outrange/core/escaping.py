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

# As in Markdown, a space inside a dollar sign or a digit after the second marks a price.
MATH = re.compile(r"((?<!\\)\$(?! )[^$\n]{1,120}(?<! )\$(?![\d$]))")
# The only commands that math may hold. LaTeX without packages and matplotlib both know each.
_SYMBOLS = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi "
    "pi rho sigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi "
    "Psi Omega ell infty partial nabla pm mp times div cdot circ ast star dagger ddagger prime top "
    "oplus otimes odot leq geq ll gg approx sim equiv in to leftarrow rightarrow uparrow "
    "downarrow"
)
_OPERATORS = "log ln exp sin cos tanh min max sum prod neq ldots , ; %"
_OF_ONE_GROUP = "mathrm mathbf mathit mathsf mathtt mathcal hat bar tilde vec overline sqrt"
# For checking, each command becomes one character: x may be a script alone, and = may not.
_STAND_INS = {
    **dict.fromkeys(_SYMBOLS.split(), "x"),
    **dict.fromkeys(_OPERATORS.split(), "="),
    **dict.fromkeys(_OF_ONE_GROUP.split(), "\1"),
    "frac": "\2",
}
_GROUP = "\3"
_SCRIPT = rf"[A-Za-z0-9+*{_GROUP}-]"
_FLAT_MATH = re.compile(rf"(?:{_SCRIPT}|[=<>/()\[\]|,.:;!]|[_^](?={_SCRIPT}))+")


def has_math(label: str) -> bool:
    """Say whether a label has dollar signs, and all of them enclose plain and valid math."""
    parts = MATH.split(label)
    return len(parts) > 1 and "$" not in "".join(parts[::2]) and all(map(_is_math, parts[1::2]))


def _is_math(span: str) -> bool:
    # Without a letter or a script, or ending as `$A/$B` does, it is a price or a variable.
    if not (span.isprintable() and re.search(r"[A-Za-z^_]", span)) or span[-2] in "/,:":
        return False
    rest = re.sub(r"\\([A-Za-z]+|.?)", lambda name: _STAND_INS.get(name[1], "#"), span[1:-1])
    rest, count = rest.replace(" ", ""), 1
    while count:
        rest, count = re.subn(r"\{([^{}]*)\}", lambda m: _GROUP if _is_flat(m[1]) else "#", rest)
    return _is_flat(rest)


def _is_flat(math: str) -> bool:
    """Check math whose groups have each been replaced by one character."""
    math = math.replace("\1" + _GROUP, "=").replace("\2" + 2 * _GROUP, "=")
    return bool(_FLAT_MATH.fullmatch(math)) and not re.search(r"([_^]).(?:[_^].)?\1", math)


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
    """Escape a label, but for its math."""
    text = printable(text)
    parts = MATH.split(text) if has_math(text) else [text]
    return "".join(part if n % 2 else _latex_text(part) for n, part in enumerate(parts))


def _latex_text(text: str) -> str:
    escaped = text.translate(str.maketrans(_LATEX))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # a pair would become one dash or quote
