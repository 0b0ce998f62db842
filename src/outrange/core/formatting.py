"""Numbers and names as people read them."""


def percent(share: float | None) -> str:
    """Only a perfect score reads as 100."""
    if share is None:
        return "–"
    return f"{100 * (min(share, 0.999) if share < 1 else share):.1f}"


def count(number: int | None) -> str:
    return "–" if number is None else f"{number:,}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 200:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} h"


def metric_name(metric: str) -> str:
    return metric.replace("first_cycle", "first-cycle").replace("_", " ")


def seed_count(agreeing: int, seeds: int) -> str:
    return f"{agreeing} of {seeds} seed{'s' * (seeds > 1)}"
