"""What makes a tiny study quick, for tests of its report."""

from contextlib import contextmanager

import pytest

from outrange.report import pictures


@contextmanager
def few_examples():
    """Most of a tiny run is spent making examples by the thousand, of which it uses dozens."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "tasks.base.BLOCK",
            "engine.data.BLOCK",
            "engine.data.VALIDATION_EXAMPLES",
            "studies.fitting.CURVE_EXAMPLES",
        ):
            patch.setattr(f"outrange.{name}", 64)
        yield


@contextmanager
def unrendered():
    """Figures are built and not saved. test_report_names.py saves them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures, "_save", lambda _, __, *texts: pictures.Picture(*texts, "", 1))
        yield
