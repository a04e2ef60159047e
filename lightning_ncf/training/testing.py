"""The LightningModule of an evaluation."""

import pytorch_lightning as pl

from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.scm.deep import DeepSCM


class Tester(pl.LightningModule):
    """A LightningModule to pass to `trainer.test` when the callbacks do all the work."""

    def __init__(self, model: DeepSCM) -> None:
        super().__init__()
        self.model = model

    def test_step(self, batch: Rows, batch_idx: int) -> None:
        return None
