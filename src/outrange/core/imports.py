"""Makes the import of a large library quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from sys import modules


@contextmanager
def quick_imports() -> Iterator[None]:
    """Look for no garbage inside. An import makes little, and looking takes a third of it."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages the collector itself
        yield
        return
    loaded = len(modules)
    gc.disable()
    try:
        yield
    finally:
        if len(modules) > loaded:  # this counts all objects as old, without a look at them
            gc.freeze()
            gc.unfreeze()
        gc.enable()
