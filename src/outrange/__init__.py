"""Did your sequence model learn the rule, or only the range it was trained on?

__init__.pyi lists the public names. Each is imported on first use, so that work without a model
never waits for torch.
"""

import lazy_loader

from outrange.core.imports import quick_imports as _quick_imports

__version__ = "0.3.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with _quick_imports():
        return _load(name)
