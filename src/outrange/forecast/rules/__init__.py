"""Exact rules for a list of numbers."""

from outrange.forecast.rules.guessing import Guess, guess_rule

__all__ = ["Guess", "guess_rule"]
