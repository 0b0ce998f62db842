"""Whose code may run: what this user's own studies named, with the options that they gave it."""

import json

from outrange.core.user_state import is_remembered, remember
from outrange.store.records import RunConfig


def vouch_for(config: RunConfig) -> None:
    if config.code:
        remember("trusted", _what_runs(config))


def is_trusted(config: RunConfig) -> bool:
    return is_remembered("trusted", _what_runs(config))


def _what_runs(config: RunConfig) -> bytes:
    """Options count too, or a stranger could have the user's own code do something else."""
    values = config.model_dump(include={"task", "model", "code"}, exclude_defaults=True)
    return json.dumps(values, sort_keys=True).encode()
