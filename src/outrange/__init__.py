"""Did your sequence model learn the rule, or only the range it was trained on?

__init__.pyi lists the public names. Each is imported on first use, so that work without a model
never waits for torch.
"""

import gc as _gc

import lazy_loader

__version__ = "0.3.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # An import makes next to no garbage, yet looking for it takes a third of the import's time.
    if name not in __all__ or not _gc.isenabled() or _gc.get_freeze_count():
        return _load(name)
    _gc.disable()
    try:
        return _load(name)
    finally:
        _gc.freeze()  # with the next line, this counts all objects as old without a look at them
        _gc.unfreeze()
        _gc.enable()
