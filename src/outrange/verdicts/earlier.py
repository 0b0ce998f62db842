"""A group whose runs are gone, as in a folder shared without runs/, keeps what was reported."""

from typing import Any

from outrange.core.metrics import is_share
from outrange.core.privacy import shareable
from outrange.verdicts.intervals import Interval
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import GroupSummary

KEPT = "Some of its files in runs/ are missing, so these scores come from the earlier report."
OLDER_RULES = (
    "An older outrange reached this verdict from means alone. Without the runs, it cannot be "
    "checked against today's rules."
)


def from_earlier_report(group: StoredGroup, earlier: GroupSummary) -> GroupSummary:
    notes = earlier.notes if "notes" in earlier.model_fields_set else [OLDER_RULES]
    changes: dict[str, Any] = {
        "task": group.task.label,
        "model": group.model,
        "grid": group.entry.grid,
        "facts": group.entry.facts,
        "built_in": shareable(earlier.built_in),
        "apart": [split for split in group.task.apart_splits if split in group.task.cells],
        "notes": list(dict.fromkeys([*notes, KEPT])),
        "intervals": {
            split: {metric: _within_limits(it, metric) for metric, it in intervals.items()}
            for split, intervals in earlier.intervals.items()
        },
        "runs": [
            seed.model_copy(update={"failure": seed.failure and shareable(seed.failure)})
            for seed in earlier.runs
        ],
    }
    return earlier.model_copy(update=changes)


def _within_limits(interval: Interval | None, metric: str) -> Interval | None:
    if interval is None:
        return None
    return max(interval[0], 0.0), min(interval[1], 1.0) if is_share(metric) else interval[1]
