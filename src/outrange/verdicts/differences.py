"""The report still imports this from here."""

from outrange.verdicts.summarizing import _paired_differences as differences

__all__ = ["differences"]
