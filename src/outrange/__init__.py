"""Did your sequence model learn the rule, or only the range it was trained on?

Each name is imported on first use, so that work without a model never waits for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outrange.bench.compare import Benchmark as Benchmark
    from outrange.bench.compare import benchmark as benchmark
    from outrange.core.errors import InputError as InputError
    from outrange.core.examples import Example as Example
    from outrange.core.examples import Prediction as Prediction
    from outrange.core.examples import Vocabulary as Vocabulary
    from outrange.core.options import Options as Options
    from outrange.forecast.api import forecast_file as forecast_file
    from outrange.forecast.api import forecast_numbers as forecast_numbers
    from outrange.forecast.plot import plot_forecasts as plot_forecasts
    from outrange.forecast.rules import Guess as Guess
    from outrange.forecast.rules import guess_rule as guess_rule
    from outrange.forecast.series import Forecast as Forecast
    from outrange.models.base import Predictor as Predictor
    from outrange.models.base import Regressor as Regressor
    from outrange.models.base import TokenModel as TokenModel
    from outrange.models.batch import NumberBatch as NumberBatch
    from outrange.models.batch import TokenBatch as TokenBatch
    from outrange.models.forecaster import Forecaster as Forecaster
    from outrange.models.forecaster import WindowBatch as WindowBatch
    from outrange.rasp.catalog import CatalogEntry as CatalogEntry
    from outrange.rasp.catalog import program_catalog as program_catalog
    from outrange.rasp.catalog import select_programs as select_programs
    from outrange.rasp.enumerator import Enumeration as Enumeration
    from outrange.rasp.enumerator import enumerate_programs as enumerate_programs
    from outrange.rasp.interpreter import run_program as run_program
    from outrange.rasp.interpreter import run_program_batch as run_program_batch
    from outrange.rasp.language import Program as Program
    from outrange.rasp.parser import parse_program as parse_program
    from outrange.report.build import Report as Report
    from outrange.report.build import build_report as build_report
    from outrange.report.latex import latex_table as latex_table
    from outrange.report.tidy import results_frame as results_frame
    from outrange.scoring.external import ScoredFile as ScoredFile
    from outrange.scoring.external import score as score
    from outrange.scoring.verdicts import Thresholds as Thresholds
    from outrange.studies.catalog import Listed as Listed
    from outrange.studies.catalog import catalog as catalog
    from outrange.studies.catalog import show as show
    from outrange.studies.execution import run_study as run_study
    from outrange.studies.export.api import export as export
    from outrange.studies.plan import Plan as Plan
    from outrange.studies.plan import plan_study as plan_study
    from outrange.studies.trained import Answer as Answer
    from outrange.studies.trained import predict as predict
    from outrange.tasks import make_task as make_task
    from outrange.tasks import sample as sample
    from outrange.tasks.base import Task as Task
    from outrange.tasks.base import TaskOptions as TaskOptions
    from outrange.tasks.base import TokenTask as TokenTask
    from outrange.tasks.numeric_file import write_sequences as write_sequences

__version__ = "0.1.0"

_EXPORTS = {
    "bench.compare": ("Benchmark", "benchmark"),
    "core.errors": ("InputError",),
    "core.examples": ("Example", "Prediction", "Vocabulary"),
    "core.options": ("Options",),
    "forecast.api": ("forecast_file", "forecast_numbers"),
    "forecast.plot": ("plot_forecasts",),
    "forecast.rules": ("Guess", "guess_rule"),
    "forecast.series": ("Forecast",),
    "models.base": ("Predictor", "Regressor", "TokenModel"),
    "models.batch": ("NumberBatch", "TokenBatch"),
    "models.forecaster": ("Forecaster", "WindowBatch"),
    "rasp.catalog": ("CatalogEntry", "program_catalog", "select_programs"),
    "rasp.enumerator": ("Enumeration", "enumerate_programs"),
    "rasp.interpreter": ("run_program", "run_program_batch"),
    "rasp.language": ("Program",),
    "rasp.parser": ("parse_program",),
    "report.build": ("Report", "build_report"),
    "report.latex": ("latex_table",),
    "report.tidy": ("results_frame",),
    "scoring.external": ("ScoredFile", "score"),
    "scoring.verdicts": ("Thresholds",),
    "studies.catalog": ("Listed", "catalog", "show"),
    "studies.execution": ("run_study",),
    "studies.export.api": ("export",),
    "studies.plan": ("Plan", "plan_study"),
    "studies.trained": ("Answer", "predict"),
    "tasks": ("make_task", "sample"),
    "tasks.base": ("Task", "TaskOptions", "TokenTask"),
    "tasks.numeric_file": ("write_sequences",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelled name
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'outrange' has no attribute {name!r}")
        return getattr(import_module(f"outrange.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
