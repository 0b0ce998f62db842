"""What a metric's name says about it. Most are shares from 0 to 1, and higher is better."""


def is_share(metric: str) -> bool:
    return not metric.endswith("_error")


def lower_is_better(metric: str) -> bool:
    return not is_share(metric) or metric == "malformed"
