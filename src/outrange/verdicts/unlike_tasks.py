"""The report still imports this from here."""

from outrange.verdicts.cohorts import OUTSIDE

__all__ = ["OUTSIDE"]
