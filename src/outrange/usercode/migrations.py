"""Keeps users' stored code and its runs' names whole, wherever outrange's own classes move.

A pickle or a copied file names outrange's classes by the modules that they lay in at the time, and
so does the digest that named the run.
"""

import re
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# Digests took in these modules in 0.2.0. The table is closed: later names are hashed without one.
_RELEASED_HOMES = {
    name: f"outrange.{module}"
    for module, names in {
        "bench.compare": "Benchmark benchmark",
        "core.errors": "InputError",
        "core.examples": "Example Prediction Vocabulary",
        "core.options": "NotInRunName Options",
        "exports.api": "export",
        "forecast.api": "forecast_file forecast_numbers",
        "forecast.plot": "plot_forecasts",
        "forecast.rules.guessing": "guess_rule",
        "forecast.rules.rule": "Guess",
        "forecast.series": "Forecast",
        "models.base": "Predictor Regressor TokenModel",
        "models.batch": "NumberBatch TokenBatch",
        "models.numeric.forecaster": "Forecaster WindowBatch",
        "rasp.catalog": "CatalogEntry program_catalog select_programs",
        "rasp.enumerator": "Enumeration enumerate_programs",
        "rasp.interpreter": "run_program run_program_batch",
        "rasp.language": "Program",
        "rasp.parser": "parse_program",
        "report.build": "Report build_report",
        "report.figures.for_papers": "figures",
        "report.tables.frames": "curves_frame examples_frame",
        "report.tables.latex": "latex_table",
        "report.tables.tidy": "results_frame",
        "runs.trained": "Answer TrainedRun load predict",
        "scoring.external": "ScoredFile score",
        "scoring.verdicts": "Thresholds",
        "studies.atlas.card": "Card",
        "studies.atlas.profiling": "profile",
        "studies.catalog": "Listed catalog show",
        "studies.execution": "run_study",
        "studies.plan": "Plan plan_study",
        "studies.status": "RunStatus Status study_status",
        "tasks": "make_task sample",
        "tasks.base": "Task TaskOptions TokenTask",
        "tasks.length.base": "LengthOptions LengthTask _in_order",
        "tasks.numeric.file": "write_sequences",
    }.items()
    for name in names.split()
}


def is_own_module(module: str) -> bool:
    """Whether this is a module inside outrange, and so one whose contents may move."""
    return module.startswith("outrange.")


def lasting_home(module: str, name: str) -> str:
    """The module by which a digest knows a class or a function: for ours, a fixed one."""
    if not (name and is_own_module(module)):
        return module
    return _RELEASED_HOMES.get(name.partition(".")[0], "outrange")


@cache
def present_home(module: str, name: str) -> str:
    """The module that now has what `module` had under this name when it was stored."""
    if not is_own_module(module) or _has(module, name):
        return module
    if _RELEASED_HOMES.get(name) == module and _has("outrange", name):
        return "outrange"
    word = re.escape(name)
    definition = re.compile(rf"^(?:(?:class|def) {word}\b|{word}(?::| =))", re.MULTILINE)
    homes = [
        ".".join(["outrange", *file.relative_to(_PACKAGE).with_suffix("").parts])
        for file in sorted(_PACKAGE.rglob("*.py"))
        if definition.search(file.read_text("utf-8"))
    ]
    nearest = max(homes, key=lambda home: SequenceMatcher(a=module, b=home).ratio(), default=module)
    return nearest.removesuffix(".__init__")


def _has(module: str, name: str) -> bool:
    try:
        return hasattr(__import__(module, fromlist=[name]), name)
    except ModuleNotFoundError as error:
        if not is_own_module(error.name or ""):
            raise
        return False
