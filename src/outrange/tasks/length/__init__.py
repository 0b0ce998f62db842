"""Tasks that train on some lengths and test on others."""

from outrange.tasks.length.base import LengthOptions, LengthTask

__all__ = ["LengthOptions", "LengthTask"]
