"""What the training plans share: the optimiser, per-step seeds, and the guard against bad steps."""

import logging
import math
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from lightning_ncf.config.training import StageConfig
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import TrainingDivergedError
from lightning_ncf.scm.deep import derive_seed
from lightning_ncf.training.averaging import MovingAverage
from lightning_ncf.training.muon import MuonAdamW
from lightning_ncf.training.strategy import FlatDDP

log = logging.getLogger(__name__)

LOG_EVERY = 20
_WARM_UP_STEPS = 100
_MOST_BAD_STEPS_IN_A_ROW = 20


class Plan(pl.LightningModule):
    """Trains one stage. A step whose gradient is not finite, or is huge, is skipped."""

    def __init__(self, name: str, stage: StageConfig, seed: int) -> None:
        super().__init__()
        self.name, self.stage, self.seed = name, stage, seed
        self.skipped = 0
        self._skipped_in_a_row = 0
        self._records_now = False
        self._parameters_of: dict[str, list[nn.Parameter]] = {}

    def parts(self) -> dict[str, nn.Module]:
        """Independent networks, by the name that a message calls them. Each is clipped alone."""
        return {self.name: self}

    def callbacks(self, average: MovingAverage, validation: Rows) -> list[pl.Callback]:
        """What must run after each step's average is taken, and before the step is saved."""
        return []

    def configure_optimizers(self) -> Any:
        stage = self.stage
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.dim() > 1], "weight_decay": stage.weight_decay},
            {"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0},
        ]
        kind = MuonAdamW if stage.optimiser == "muon" else torch.optim.AdamW
        optimiser = kind(groups, stage.learning_rate, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self._rate(step))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _rate(self, step: int) -> float:
        """The share of the learning rate that a step uses."""
        steps, is_cosine = max(1, self.trainer.max_steps), self.stage.schedule == "cosine"
        warm_up = min(_WARM_UP_STEPS, 1 + steps // 20)
        decay = (1 + math.cos(math.pi * step / steps)) / 2 if is_cosine else 1
        return min(1, (step + 1) / warm_up) * decay

    def on_train_start(self) -> None:
        # A checkpoint holds the rate of its own schedule, which may since have been made longer.
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.stage.learning_rate * self._rate(self.global_step)

    def ends_step(self, batch_idx: int) -> bool:
        """Whether this is the last of the batches that one step accumulates."""
        return (batch_idx + 1) % self.trainer.accumulate_grad_batches == 0

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        step = self.global_step + 1
        is_logged = step % LOG_EVERY == 0 or step == self.trainer.max_steps
        self._records_now = is_logged and self.ends_step(batch_idx)
        if not self.ends_step(batch_idx - 1):
            return
        seed = derive_seed(self.seed, self.name, self.global_rank, self.global_step)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # Averaged first, so that all ranks skip together.
        if isinstance(self.trainer.strategy, FlatDDP):
            self.trainer.strategy.average_gradients()
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler is not None:
            # Lightning leaves this to a fused optimiser, which is too late for clipping.
            scaler.unscale_(optimizer)
        bad = self._clip()
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if bad else 0
        named = ", ".join(f"{name!r} (gradient norm {norm:.3g})" for name, norm in bad.items())
        if self._skipped_in_a_row >= _MOST_BAD_STEPS_IN_A_ROW:
            raise TrainingDivergedError(
                f"Training of {named} diverged at step {self.global_step}: "
                f"{_MOST_BAD_STEPS_IN_A_ROW} steps in a row were skipped. The last good checkpoint "
                f"is kept. Lower stages.{self.name}.learning_rate, or look for extreme values."
            )
        # In float16 an overflow is how the loss scale finds its level.
        if not bad or (scaler is not None and not all(map(math.isfinite, bad.values()))):
            return
        self.skipped += 1
        if self._skipped_in_a_row == 1 and self.trainer.is_global_zero:
            log.warning("Skipped step %d of %s.", self.global_step, named)

    def _clip(self) -> dict[str, float]:
        """Clip each part's gradient. Drop the bad ones, and return their norms."""
        parts, norms = self.parts(), {}
        for name, part in parts.items():
            if name not in self._parameters_of:
                self._parameters_of[name] = list(part.parameters())
            trained = [each for each in self._parameters_of[name] if each.grad is not None]
            if trained:
                norms[name] = nn.utils.clip_grad_norm_(trained, self.stage.clip_norm, foreach=True)
        # An untrained network has huge gradients by nature, and clipping copes with them.
        limit = self.stage.skip_norm if self.global_step >= _WARM_UP_STEPS else math.inf
        found = zip(norms, torch.stack(list(norms.values())).tolist(), strict=True)
        bad = {name: norm for name, norm in found if not norm < limit}
        for name in bad:
            parts[name].zero_grad()
        return bad

    @property
    def is_healthy(self) -> bool:
        return self._skipped_in_a_row == 0

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["skipped"] = (self.skipped, self._skipped_in_a_row)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.skipped, self._skipped_in_a_row = checkpoint.get("skipped", (0, 0))

    def record(self, **figures: torch.Tensor | float) -> None:
        """Log under stage/name, or stage/validation_name."""
        if not self.training:
            named = {f"{self.name}/validation_{name}": each for name, each in figures.items()}
            self.log_dict(named, batch_size=1, sync_dist=True)
            # Lightning logs at this key, in place of its own count, which drifts on resuming.
            self.log("step", float(self.global_step), reduce_fx="max", batch_size=1)
        elif self._records_now:
            self.log(
                f"{self.name}/loss", figures["loss"], prog_bar=True, logger=False, batch_size=1
            )
            rate = self.trainer.optimizers[0].param_groups[0]["lr"]
            self.send(self.global_step + 1, **figures, learning_rate=rate)

    def send(self, step: int, **figures: torch.Tensor | float) -> None:
        """Straight to the loggers, so that a stop after this step does not lose the figures."""
        for logger in self.loggers if self.trainer.is_global_zero else ():
            logger.log_metrics({f"{self.name}/{k}": float(v) for k, v in figures.items()}, step)
