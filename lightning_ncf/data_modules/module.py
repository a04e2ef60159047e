"""The DataModule: batches that are a function of the step, and test rows shared among ranks."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pytorch_lightning as pl
import torch

from lightning_ncf.data_modules.rows import Rows


class CausalDataModule(pl.LightningDataModule):
    """Serves `Rows`. `batch_size` is per device."""

    def __init__(
        self,
        train: Rows | None = None,
        validation: Rows | None = None,
        test: Rows | None = None,
        batch_size: int = 64,
        evaluation_batch_size: int = 10_000,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train, self.validation, self.test = train, validation, test
        self._batch_size, self._evaluation_batch_size = batch_size, evaluation_batch_size
        self._seed = seed

    def train_dataloader(self) -> "StepBatches":
        assert self.train is not None and self.trainer is not None
        return StepBatches(self.train, self._batch_size, self._seed, self.trainer)

    def val_dataloader(self) -> "Batches":
        """Every rank sees all validation rows, so all take the same decisions."""
        assert self.validation is not None
        return Batches(self.validation, self._evaluation_batch_size)

    def test_dataloader(self) -> "Batches":
        assert self.test is not None
        rank, ranks = (
            (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        )
        return Batches(self.test, self._evaluation_batch_size, rank, ranks)


class StepBatches:
    """Shuffled passes over the rows. A batch depends only on (seed, step, rank), so a resumed run
    sees what an unbroken one would. A step's rows are the same however they are divided among
    ranks and accumulated batches."""

    def __init__(self, rows: Rows, batch_size: int, seed: int, trainer: pl.Trainer) -> None:
        self.dataset, self._seed, self._trainer = rows, seed, trainer
        self._per_step = trainer.world_size * trainer.accumulate_grad_batches
        self._batch_size = max(1, min(batch_size, len(rows) // self._per_step))
        self._per_pass = max(1, len(rows) // (self._batch_size * self._per_step))
        self._order = lru_cache(maxsize=1)(self._shuffle)

    def _shuffle(self, number: int) -> torch.Tensor:
        return torch.from_numpy(
            np.random.default_rng([self._seed, number]).permutation(len(self.dataset))
        )

    def __len__(self) -> int:
        steps = self._trainer.max_steps if self._trainer.max_steps > 0 else self._per_pass
        return steps * self._trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Rows]:
        trainer, size = self._trainer, self._batch_size
        first, accumulated = trainer.global_step, trainer.accumulate_grad_batches
        for count in range(len(self)):
            number, place = divmod(first + count // accumulated, self._per_pass)
            slot = trainer.global_rank * accumulated + count % accumulated
            start = (place * self._per_step + slot) * size % len(self.dataset)
            yield self.dataset[self._order(number)[start : start + size]]


class Batches:
    """One rank's share of the rows, in order and without padding."""

    def __init__(self, rows: Rows, batch_size: int, rank: int = 0, ranks: int = 1) -> None:
        self.dataset = rows
        mine = torch.arange(len(rows)).tensor_split(ranks)[rank]
        # A rank with no rows repeats one, so that it joins the gather; duplicates are dropped.
        self._batches = (mine if len(mine) else torch.zeros(1, dtype=torch.long)).split(batch_size)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Rows]:
        return (self.dataset[rows] for rows in self._batches)
