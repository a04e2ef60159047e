"""Faults in a table's cells. They are found far from the file, which only the caller knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_ncf.errors import InputError


class CellError(InputError):
    """A fault in a cell or a column. The message names the row or column, but no file."""


@contextmanager
def rows_of(path: str | Path | None, *also: type[InputError]) -> Iterator[None]:
    """Put the name of the file that the rows came from, if any, before a fault in them."""
    kinds: tuple[type[InputError], ...] = (CellError, *also)
    try:
        yield
    except kinds as error:
        if path is None:
            raise
        raise InputError(f"{path}: {error}") from None
