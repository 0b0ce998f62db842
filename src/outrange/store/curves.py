"""curves.csv: each watched split's loss and headline score, as training goes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from outrange.core.files import write_file

_TYPES = {"step": "int64", "split": "str", "loss": "float64", "headline": "float64"}


class CurvePoint(NamedTuple):
    step: int
    split: str
    loss: float
    headline: float | None = None
    """For `train`, only a fixed set has one. Its loss is the mean since the point before."""


def write_curves(path: Path, points: Sequence[CurvePoint]) -> None:
    write_file(path, pd.DataFrame(points, columns=list(_TYPES)).to_csv(index=False))


def read_curves(path: Path) -> pd.DataFrame | None:
    """None if the file is absent or damaged."""
    try:
        table = pd.read_csv(
            path, dtype=_TYPES, index_col=False, keep_default_na=False, na_values=""
        )
        whole = path.read_bytes().endswith(b"\n")
    except (OSError, ValueError):
        return None
    if not (whole and {"step", "split", "loss"} <= set(table) and table.split.notna().all()):
        return None
    return table.reindex(columns=list(_TYPES))
