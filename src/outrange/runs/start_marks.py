"""Decides whether a model's first token is marked, where `mark_start` leaves that to its task.

Attention takes a weighted mean. Over equal tokens every such mean is the same, so without absolute
positions or a begin token, a model gives one output at all the places of `1 1 1`.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from outrange.core.errors import InputError
from outrange.engine.checks.stages import shake
from outrange.models.base import TokenModel
from outrange.models.frames.attention_stack import AttentionStackOptions
from outrange.runs.init_from import starting_run
from outrange.runs.setups import Setup
from outrange.store.folders import RunFolder, fingerprint
from outrange.usercode.loading import once

# Logits that differ by less than this share of the largest are equal but for rounding.
ROUNDING = 1e-5


class Starts(NamedTuple):
    """How a task's training examples begin."""

    can_repeat: bool = False
    """Some symbol comes both first and second. A begin token never does."""
    need_telling_apart: bool = False
    """Labels differ among equal first tokens, so that a model without a mark must miss some."""


def with_start_mark(setup: Setup) -> Setup:
    """Add the mark to a setup that needs one. Any other stays as it is, under the same name."""
    options = setup.model_part.options
    if not isinstance(options, AttentionStackOptions) or isinstance(options.mark_start, bool):
        return setup
    parent = starting_run(setup)
    if not (parent and stored_mark(parent) is True):
        if not (options.may_miss_repeats and _misses_repeats(setup)):
            return setup
        # Trained weights go on reading their input as they did, unless that must fail.
        starts, is_sparing = starts_of(setup), parent or options.mark_start == "if-required"
        if not (starts.need_telling_apart if is_sparing else starts.can_repeat):
            return setup
    return replace(setup, model_part=setup.model_part.with_option("mark_start", True))


def stored_mark(run: RunFolder) -> object:
    """Read a stored run's `mark_start`. With "auto" it has no mark, and nobody asked for that."""
    with suppress(InputError):  # whoever needs the run will name the damage
        if config := run.config():
            return config.model.options.get("mark_start", "auto")
    return "auto"


def starts_of(setup: Setup) -> Starts:
    """Look at how the task's training examples begin, once for each task."""
    return once(("starts", fingerprint(setup.identity["task"])), lambda: _read_starts(setup))


def _read_starts(setup: Setup) -> Starts:
    with suppress(Exception, SystemExit):  # the task's checks will name its faults
        examples = setup.task.example_source.block("train", 0, seed=0)
        firsts, seconds = set(), set()
        labels: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for example in examples:
            given = example.given.tolist()
            firsts.add(given[0])
            seconds.update(given[1:2])
            equal = next((at for at, token in enumerate(given) if token != given[0]), len(given))
            placed = zip(example.label_positions.tolist(), example.answer.tolist(), strict=True)
            labels[given[0]].update(pair for pair in placed if pair[0] < equal)
        differ = (
            len({place for place, _ in pairs}) > 1 and len({label for _, label in pairs}) > 1
            for pairs in labels.values()
        )
        return Starts(not firsts.isdisjoint(seconds), any(differ))
    return Starts()


def _misses_repeats(setup: Setup) -> bool:
    """Whether equal first tokens get one output. Built-in mixers say so, and a user's is tried."""
    if setup.model_part.is_built_in:
        return True
    return once(("repeats", fingerprint(setup.identity["model"])), lambda: _is_tried_alike(setup))


def _is_tried_alike(setup: Setup) -> bool:
    with suppress(Exception, SystemExit), torch.random.fork_rng([]), torch.no_grad():
        model = setup.new_model(0).eval()
        assert isinstance(model, TokenModel)
        shake(model)
        first, second = model.logits_of([0, 0])
        return bool((first - second).abs().max() <= ROUNDING * first.abs().max())
    return False
