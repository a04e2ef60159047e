"""A quicker start for commands that import torch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many lasting objects. Searching them for garbage, now and again at exit, takes
    longer than most queries."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
