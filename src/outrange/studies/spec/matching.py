"""Gives a model as many parameters as another, by changing one of its widths."""

from dataclasses import replace
from functools import cache

from outrange.core.errors import InputError, located
from outrange.models.base import count_parameters
from outrange.runs.setups import Setup
from outrange.store.folders import fingerprint
from outrange.usercode import shown

TOLERANCE = 0.02
MAX_ROUNDS = 20


class Matcher:
    """Counts by building each model, so that it holds for a user's own too."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def count(self, setup: Setup) -> int:
        key = fingerprint([setup.identity["model"], len(setup.model_task.vocabulary)])
        if key not in self._counts:
            self._counts[key] = count_parameters(setup.new_model(0))
        return self._counts[key]

    def match(self, setup: Setup, target: int) -> Setup:
        option = setup.model_part.kind.size_option
        best = setup
        if option and self.count(setup) != target:
            best = self._search(setup, option, target)
        if abs(self.count(best) - target) > TOLERANCE * target:
            mend = (
                f"The nearest, at {option} = {getattr(best.model_part.options, option)}, has "
                f"{self.count(best):,}. Change its width or layers."
                if option
                else f"It has {self.count(best):,}, and its class names no size_option to change. "
                "Name one, or put this model first."
            )
            raise InputError(
                f"{shown(setup.model_part.name)} cannot have {target:,} parameters. {mend}"
            )
        return best

    def _search(self, setup: Setup, option: str, target: int) -> Setup:
        """The secant method: a count is linear or quadratic in a width."""
        part = setup.model_part

        @cache
        def at(value: int) -> Setup:
            with located(f"with {option} = {value}"):
                return replace(setup, model_part=part.with_option(option, value))

        tried = [64, 128]
        for _ in range(MAX_ROUNDS):
            before, last = (self.count(at(value)) for value in tried[-2:])
            if before == last:
                break
            step = (target - last) * (tried[-1] - tried[-2]) / (last - before)
            # Growing by steps keeps a quadratic count from overshooting the limits on size.
            tried.append(min(max(1, tried[-1] + round(step)), 4 * tried[-1]))
        return min(map(at, tried), key=lambda found: abs(self.count(found) - target))
