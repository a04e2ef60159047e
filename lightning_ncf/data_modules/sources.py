"""Where a run's rows come from. A source has a `training` and a `test` method."""

from typing import Protocol

import numpy as np

from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.ident import IdentSource
from lightning_ncf.data_modules.splits import Split, TestSet, hold_out
from lightning_ncf.data_modules.table_source import TableSource
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.metrics.judges import TrueEquations
from lightning_ncf.scm.encoding import decode
from lightning_ncf.scm.randomness import RowRandom


class Source(Protocol):
    def training(self) -> tuple[Split, Split]:
        """The training and validation rows."""

    def test(self) -> TestSet: ...


def open_source(config: Config) -> Source:
    if config.data.source == "morphomnist":
        from lightning_ncf.data_modules.morphomnist.source import MorphoMnistSource

        return MorphoMnistSource(config.data)
    if config.data.source == "3dident":
        return IdentSource(config.data, config.trainer.progress)
    return TableSource(config) if config.data.source == "table" else ToySource(config)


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
