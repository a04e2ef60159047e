"""The moving average of a plan's weights."""

from itertools import chain
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor


class MovingAverage(WeightAveraging):
    """An exponential average that starts short, so that it forgets the initial weights.

    A step is one fused operation, and does not wait for the device.
    """

    def __init__(self, decay: float) -> None:
        super().__init__()
        self._decay, self.has_started = decay, False

    @property
    def state_key(self) -> str:
        return WeightAveraging.__qualname__

    @property
    def plan(self) -> Any:
        """A copy of the plan that holds the averaged weights."""
        assert self._average_model is not None
        return self._average_model.module

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.has_started = True
        self._averages, self._weights = _moving(self.plan), _moving(pl_module)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **options: Any) -> None:
        count = self._latest_update_step
        if trainer.global_step == count:
            return
        if count:
            decay = min(self._decay, (1 + count) / (10 + count))
            torch._foreach_lerp_(self._averages, self._weights, 1 - decay)
        else:
            torch._foreach_copy_(self._averages, self._weights)
        self._latest_update_step = trainer.global_step


def _moving(plan: pl.LightningModule) -> list[Tensor]:
    trained = (parameter for parameter in plan.parameters() if parameter.requires_grad)
    return [each for each in chain(trained, plan.buffers()) if each.is_floating_point()]
