"""Keeping a job's output to what its user needs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning.utilities.warnings import PossibleUserWarning


@contextmanager
def logging_from(level: int, *names: str) -> Iterator[None]:
    levels = {logging.getLogger(name): logging.getLogger(name).level for name in names}
    for logger in levels:
        logger.setLevel(level)
    try:
        yield
    finally:
        for logger, before in levels.items():
            logger.setLevel(before)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners and its advice about loaders, which do not apply to ours."""
    with (
        warnings.catch_warnings(),
        logging_from(logging.WARNING, "pytorch_lightning", "lightning_fabric"),
    ):
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        warnings.filterwarnings("ignore", ".*but have no `validation_step`")
        yield
