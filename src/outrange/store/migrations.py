"""Fills in what the first release left out of study.json, from what it did store.

This is the only place that infers what a task is. Newer files say it themselves.
"""

from typing import Any

_OUTSIDE_SPLITS = {
    "coper": ["hollow", "extrapolation", "far"],
    "periodic": ["hollow", "extrapolation"],
    "doubling": ["hollow", "extrapolation"],
    "sine": ["near", "extrapolation"],
    "numeric": ["hollow", "extrapolation"],
}


def fill_in_task(stored: Any) -> Any:
    if isinstance(stored, dict) and "can_be_challenged" not in stored:
        # Releases up to 0.2.0 had no challenge. Tasks of numbers and of stored rows get none.
        has_rule = stored.get("headline") != "mean_skill" and not stored.get("fixed_splits")
        stored = stored | {"can_be_challenged": has_rule}
    if not isinstance(stored, dict) or "draws_curve" not in stored:
        return stored
    name, options = stored["config"]["name"], stored["config"]["options"]
    axes, headline = list(stored["axes"]), stored["headline"]
    is_length_task = axes == ["length"] and {"test_lengths", "oracle_length"} <= set(options)
    outside = _OUTSIDE_SPLITS.get(name, [split for split in stored["cells"] if split != "id"])
    figures = {1: ["profile"], 2: ["heatmap"]}.get(len(axes), [])
    if is_length_task:
        outside = [f"{low}-{high}" for low, high in sorted(options["test_lengths"])]
        figures = ["length"]
    figures += [*(["curve"] if stored["draws_curve"] else []), "scores", "causes", "loss"]
    if is_length_task and {"program", "semantics"} <= set(options):
        figures.append("programs")
    if headline == "mean_skill":
        figures = ["families", "horizon", "epochs", "forecasts", "gate"]
        outside = [] if options.get("split_by") == "sequence" else outside
    metrics = ["exact_match", "oracle_exact_match", "token_accuracy"]
    return stored | {
        "names": [name],
        "outside_splits": outside,
        "apart_splits": [split for split in outside if split == "far"],
        "length_axis": "length" if axes == ["length"] else None,
        "length_metrics": metrics if is_length_task else [],
        "lower_is_better": ["malformed"],
        "needs_generation": headline == "within_tolerance",
        "is_fed_back": True,
        "told": "The model is told where to stop." if headline == "oracle_exact_match" else "",
        "figures": figures,
    }


def fill_in_group(stored: Any) -> Any:
    if not isinstance(stored, dict) or "family" not in stored:
        return stored
    title = stored["family"]
    return stored | {"title": title, "names": [title, title.partition(" (")[0]]}
