"""Sets plain text as a LaTeX table that fits the line, and breaks across pages if it is long."""

from collections.abc import Sequence
from dataclasses import dataclass

from outrange.core.escaping import for_latex

PACKAGES = r"\usepackage{array, booktabs, longtable}"
MAX_ROWS_IN_FLOAT = 16
_EM_PER_CHARACTER = 0.5

Row = list[list[str]]
"""Each cell's lines. Those after the first are set small."""


@dataclass(frozen=True)
class Block:
    heading: str
    rows: list[Row]


def table(header: Sequence[str], blocks: Sequence[Block], caption: str) -> str:
    """The first and the last column are text. The first takes the width that the others leave."""
    rows = [[[name] for name in header], *(row for block in blocks for row in block.rows)]
    widths, title = _widths(rows), rf"\caption{{{for_latex(caption)}}}"
    columns = _columns(widths)
    head = [r"\toprule", _row(rows[0]) + r" \\", r"\midrule"]
    is_long = len(rows) + sum(bool(block.heading) for block in blocks) > MAX_ROWS_IN_FLOAT
    body = "\n\\addlinespace\n".join(_block(block, len(header), is_long) for block in blocks)
    size = r"\small\setlength{\tabcolsep}{0.4em}" + "\n" + _first_width(widths)
    if is_long:
        lines = [
            rf"\begingroup\setlength{{\LTcapwidth}}{{\linewidth}}{size}",
            *(rf"\begin{{longtable}}{{{columns}}}", rf"{title} \\", *head, r"\endfirsthead"),
            *(*head, r"\endhead", r"\bottomrule", r"\endfoot"),
            *(body, r"\end{longtable}", r"\endgroup"),
        ]
    else:
        lines = [
            *(r"\begin{table}[htbp]", rf"\centering{size}", title, r"\smallskip"),
            *(rf"\begin{{tabular}}{{{columns}}}", *head, body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{table}"),
        ]
    return "\n".join(lines) + "\n"


def _widths(rows: Sequence[Row]) -> list[float]:
    """In em, of all columns but the first."""
    _, *columns = zip(*rows, strict=True)
    return [round(0.3 + _EM_PER_CHARACTER * max(map(_characters, cells)), 1) for cells in columns]


def _first_width(widths: Sequence[float]) -> str:
    """Where many splits leave no room, the table grows past the line and stays readable."""
    taken = sum(widths) + 0.8 * len(widths) + 0.6
    rest = rf"\the\dimexpr\linewidth-{taken:.1f}em\relax"
    return rf"\edef\firstcolumn{{\ifdim\linewidth>{taken + 7:.1f}em {rest}\else 7em\fi}}"


def _columns(widths: Sequence[float]) -> str:
    *numbers, last = widths
    left, right = (rf">{{\ragged{side}\arraybackslash}}" for side in ("right", "left"))
    return "\n  ".join(
        [
            rf"@{{}}{left}p{{\firstcolumn}}",
            *(f"{right}p{{{width}em}}" for width in numbers),
            rf"@{{\hspace{{1.4em}}}}{left}p{{{last}em}}@{{}}",
        ]
    )


def _characters(cell: Sequence[str]) -> float:
    return max(len(line) * (0.85 if number else 1) for number, line in enumerate(cell))


def _block(block: Block, columns: int, is_long: bool) -> str:
    lines = [_row(row) + r" \\" for row in block.rows]
    if is_long and len(lines) > 1:
        lines[-2] += "*"  # a page does not begin with a baseline
    if block.heading:
        text = rf"\bfseries {for_latex(block.heading)}"
        heading = rf"\multicolumn{{{columns}}}{{@{{}}p{{\linewidth}}@{{}}}}{{{text}}} \\"
        lines.insert(0, f"{heading}*" if is_long else heading)
    return "\n".join(lines)


def _row(row: Row) -> str:
    return " & ".join(map(_cell, row))


def _cell(lines: Sequence[str]) -> str:
    first, *rest = map(for_latex, lines)
    return r" \par ".join([first, *(rf"\scriptsize {line}" for line in rest)])
