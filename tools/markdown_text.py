"""The bits of Markdown that the manual's generated pages share."""

import re

CODE_OR_MARK = re.compile(r"(^ {4}.*|`[^`]*`)|([<*~]|(?<=])\()", re.MULTILINE)


def plain(text):
    """Escape what Markdown would take for markup, except in code spans and indented code."""
    return CODE_OR_MARK.sub(lambda found: found[1] or f"\\{found[2]}", text)


def table(columns, rows):
    """Lay out a table, or nothing if it has no rows."""

    def line(cells):
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    rule = "|---" * len(columns) + "|"
    return "\n".join([line(columns), rule, *map(line, rows)]) if rows else ""
