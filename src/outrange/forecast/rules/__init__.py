"""Finds the rule behind some numbers, and claims it only if it predicts unfitted terms."""

from outrange.forecast.rules.guessing import guess_rule
from outrange.forecast.rules.rule import Guess

__all__ = ["Guess", "guess_rule"]
