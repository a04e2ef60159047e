"""Where a run's rows come from. A source has a `training` and a `test` method."""

from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.ident import IdentSource
from lightning_ncf.data_modules.splits import Split, TestSet, hold_out
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.errors import InputError
from lightning_ncf.graph import as_graph
from lightning_ncf.metrics.judges import TrueEquations
from lightning_ncf.scm.encoding import decode
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.tables import read_table


class Source(Protocol):
    def training(self) -> tuple[Split, Split]:
        """The training and validation rows."""

    def test(self) -> TestSet: ...


def open_source(config: Config) -> Source:
    if config.data.source == "morphomnist":
        from lightning_ncf.data_modules.morphomnist.source import MorphoMnistSource

        return MorphoMnistSource(config.data)
    if config.data.source == "3dident":
        return IdentSource(config)
    if config.data.image_column is not None:
        raise InputError(
            "Images from a table's column cannot be read yet. Leave out data.image_column, or "
            "use the MorphoMNIST file format with data.source=morphomnist."
        )
    return TableSource(config) if config.data.source == "table" else ToySource(config)


class TableSource:
    """A user's table. Without a test table, a seeded share of it is kept for testing."""

    def __init__(self, config: Config) -> None:
        self._data, self._columns = config.data, as_graph(config.graph).nodes

    def _read(self, path: str | None) -> Split:
        if path is None:
            raise InputError("No table is named. Set data.table, or data.test_table to evaluate.")
        table = read_table(Path(path), self._columns)
        # Numbered from 1, as messages and people count rows.
        return Split(table.set_axis(table.index + 1))

    @cached_property
    def _split(self) -> tuple[Split, Split]:
        return hold_out(self._read(self._data.table), self._data.test_share, self._data.seed)

    def training(self) -> tuple[Split, Split]:
        rows = self._read(self._data.table) if self._data.test_table else self._split[0]
        return hold_out(rows, self._data.validation_share, self._data.seed)

    def test(self) -> TestSet:
        return TestSet(
            self._read(self._data.test_table) if self._data.test_table else self._split[1]
        )


class ToySource:
    """10,000 training and 10,000 test rows, drawn from a toy's equations."""

    ROWS = 10_000

    def __init__(self, config: Config) -> None:
        self._data, self._truth = config.data, toy_scm(config.data.source)

    def _draw(self, split: str) -> Split:
        random = RowRandom.of(np.arange(self.ROWS), self._data.seed).fork(split)
        return Split(decode(self._truth.variables, self._truth.sample(random)))

    def training(self) -> tuple[Split, Split]:
        return hold_out(self._draw("train"), self._data.validation_share, None)

    def test(self) -> TestSet:
        return TestSet(self._draw("test"), [TrueEquations(self._truth)])
