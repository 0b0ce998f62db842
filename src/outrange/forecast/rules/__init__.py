"""The rule behind a list of numbers, claimed only if it predicts terms it was not fitted on."""

from outrange.forecast.rules.guessing import guess_rule
from outrange.forecast.rules.rule import Guess

__all__ = ["Guess", "guess_rule"]
