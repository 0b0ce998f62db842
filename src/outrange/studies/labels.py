"""Labels for tasks and models: the name, then the options that tell namesakes apart."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# With no more differences than this, every label shows them all, defaults too.
MAX_SHOWN_IN_FULL = 2


@dataclass(frozen=True)
class Variant:
    name: str
    label: str
    """The user's own words, or empty."""
    values: Mapping[str, Any]
    defaults: Mapping[str, Any]


def label_variants(variants: Sequence[Variant]) -> list[str]:
    namesakes: dict[tuple[str, str], list[Variant]] = {}
    for variant in variants:
        namesakes.setdefault((variant.name, variant.label), []).append(variant)
    differing = {
        key: [k for k in same[0].values if any(v.values[k] != same[0].values[k] for v in same)]
        for key, same in namesakes.items()
    }
    return [_label(variant, differing[variant.name, variant.label]) for variant in variants]


def _label(variant: Variant, keys: list[str]) -> str:
    if len(keys) > MAX_SHOWN_IN_FULL:
        keys = [key for key in keys if variant.values[key] != variant.defaults.get(key)]
    parts = [variant.label] * bool(variant.label)
    parts += [f"{key}={_spell(variant.values[key])}" for key in keys]
    return f"{variant.name} ({', '.join(parts)})" if parts else variant.name


def _spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
