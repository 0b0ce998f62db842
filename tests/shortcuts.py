"""What makes a tiny study quick."""

from contextlib import contextmanager

import pytest

from outrange.report import pictures


def _draw_fewer(patch, examples, in_curves):
    """Most of a tiny run is spent making examples by the thousand, of which it uses dozens."""
    for name in "tasks.base.BLOCK", "engine.data.BLOCK", "engine.data.VALIDATION_EXAMPLES":
        patch.setattr(f"outrange.{name}", examples)
    patch.setattr("outrange.tasks.base.CURVE_EXAMPLES", in_curves)


@contextmanager
def few_examples(count=64):
    with pytest.MonkeyPatch.context() as patch:
        _draw_fewer(patch, count, in_curves=count)
        yield


def cheapen(patch):
    """Fewer still, and no checks or figures: for tests of how runs are carried out."""
    _draw_fewer(patch, 16, in_curves=4)
    for check in "studies.plan.check_untrained", "runs.phases.check_trained":
        patch.setattr(f"outrange.{check}", lambda *arguments: None)
    for drawing in "draw_task", "draw_overview":
        patch.setattr(f"outrange.report.build.{drawing}", lambda *arguments: [])


def skip_page(patch):
    patch.setattr("outrange.report.build.render_page", lambda *arguments: "")


@contextmanager
def unrendered():
    """Figures are built and not saved. report/test_names.py saves them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            pictures,
            "render_figure",
            lambda _, name, caption: pictures.Picture(name, caption, {f"figures/{name}.png": b""}),
        )
        yield
