"""One sequence written along a line, or along several."""

import re
from collections.abc import Sequence

from outrange.core.errors import InputError, shorten
from outrange.forecast.limits import MAX_VALUES, check_length
from outrange.forecast.numerals import Number, is_number
from outrange.forecast.reading.cells import Line, parse_cells

_TRAILING = ("...", "…", "?")
_TIGHT_COMMA = re.compile("[0-9],[0-9]")
# As in 1,000,2,000; not 099,100 or 998,999,000, whose values are padded alike.
_ROUND_THOUSANDS = re.compile(r"(?=(.*,)?-?[0-9]{1,2},[0-9]{3}\b).*[0-9],0[0-9]{2}\b")


def read_list(lines: Sequence[Line], mark: str | None, warnings: list[str]) -> list[Number]:
    """Lines numbered 0 were typed, and their values are named by place alone."""
    # Counted roughly first, so that a huge list is refused at once.
    if (rough := sum(line.text.count(",") + 1 for line in lines)) > 5 * MAX_VALUES:
        check_length(rough)
    texts = [re.sub(r"\s+#\s.*", "", line.text).strip().strip("[]{}()") for line in lines]
    separator = _separator(" ".join(texts).rstrip(".…? ,"), mark)
    cells: list[str] = []
    places: list[str] = []
    for line, text in zip(lines, texts, strict=True):
        found = _split(text, separator)
        check_length(len(cells) + len(found))
        cells += [cell.strip('"') for cell in found]
        where = f"line {line.number}, " if line.number else ""
        places += [f"{where}value {count}" for count in range(1, len(found) + 1)]
    if cells and cells[-1] in _TRAILING:
        del cells[-1], places[-1]
    elif cells:
        cells[-1] = cells[-1].removesuffix("...").removesuffix("…")
    return parse_cells(cells, places, separator, mark, warnings)


def _separator(text: str, mark: str | None) -> str:
    """A semicolon, a comma, or a space where commas lie inside the numbers."""
    if ";" in text:
        return ";"
    if '"' in text or not _TIGHT_COMMA.search(text):
        return ","
    words = [word.rstrip(",") for word in text.split()]
    if mark == ",":
        return " "
    if len(words) == 1 or not all(is_number(word) for word in words):
        if _ROUND_THOUSANDS.match(text):
            raise InputError(
                f"the commas in {shorten(text)!r} seem to mark thousands too. Remove those."
            )
        return ","
    if mark is None and not all("," in word for word in words):
        raise InputError(
            f"the commas in {shorten(text)!r} may lie between numbers or inside them. "
            "Write all separators alike, or give --decimal comma or --decimal point."
        )
    return " "


def _split(text: str, separator: str) -> list[str]:
    text = text.rstrip(",; \t")
    if separator == ";":
        return [cell.strip() for cell in text.split(";")]
    if separator == " ":
        return [word.rstrip(",") for word in text.split()]
    if '"' in text:
        return re.findall(r'"[^"]*"|[^\s,"]+', text)
    return re.split(r"\s*[,|]\s*|\s+", text.strip())
