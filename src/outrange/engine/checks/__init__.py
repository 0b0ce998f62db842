"""What a model must pass before it is trained, and before its scores are believed."""

from outrange.engine.checks.stages import check_suited, check_trained, check_untrained

__all__ = ["check_suited", "check_trained", "check_untrained"]
