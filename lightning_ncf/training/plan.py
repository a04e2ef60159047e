"""What the training plans share: the optimiser, per-step seeds, and the guard against bad steps."""

import logging
import math
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from lightning_ncf.config.training import StageConfig
from lightning_ncf.errors import TrainingDivergedError
from lightning_ncf.scm.deep import derive_seed

log = logging.getLogger(__name__)

LOG_EVERY = 20
_WARM_UP_STEPS = 100
_MOST_BAD_STEPS_IN_A_ROW = 20


class Plan(pl.LightningModule):
    """Trains one stage with AdamW. A step whose gradient is not finite, or is huge, is skipped."""

    def __init__(self, name: str, stage: StageConfig, seed: int) -> None:
        super().__init__()
        self.name, self.stage, self.seed = name, stage, seed
        self.skipped = 0
        self._skipped_in_a_row = 0

    def parts(self) -> dict[str, nn.Module]:
        """Independent networks, by the name that a message calls them. Each is clipped alone."""
        return {self.name: self}

    def configure_optimizers(self) -> Any:
        stage, steps = self.stage, max(1, self.trainer.max_steps)
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.dim() > 1], "weight_decay": stage.weight_decay},
            {"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, stage.learning_rate, betas=(0.9, 0.99), fused=True)
        warm_up = min(_WARM_UP_STEPS, 1 + steps // 20)

        def factor(step: int) -> float:
            decay = (1 + math.cos(math.pi * step / steps)) / 2 if stage.schedule == "cosine" else 1
            return min(1, (step + 1) / warm_up) * decay

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        seed = derive_seed(self.seed, self.name, self.global_rank, self.global_step)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # Gradients are already averaged over ranks here, so all ranks skip together.
        bad = []
        # An untrained network has huge gradients by nature, and clipping copes with them.
        limit = self.stage.skip_norm if self.global_step >= _WARM_UP_STEPS else math.inf
        for name, part in self.parts().items():
            trained = [parameter for parameter in part.parameters() if parameter.grad is not None]
            if not trained:
                continue
            norm = nn.utils.clip_grad_norm_(trained, self.stage.clip_norm, foreach=True)
            if not norm < limit:
                part.zero_grad()
                bad.append(f"{name!r} (gradient norm {norm:.3g})")
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if bad else 0
        if not bad:
            return
        self.skipped += 1
        if self._skipped_in_a_row == _MOST_BAD_STEPS_IN_A_ROW:
            raise TrainingDivergedError(
                f"Training of {', '.join(bad)} diverged at step {self.global_step}: "
                f"{_MOST_BAD_STEPS_IN_A_ROW} steps in a row were skipped. The last good checkpoint "
                f"is kept. Lower stages.{self.name}.learning_rate, or look for extreme values."
            )
        if self._skipped_in_a_row == 1 and self.trainer.is_global_zero:
            log.warning("Skipped step %d of %s.", self.global_step, ", ".join(bad))

    @property
    def is_healthy(self) -> bool:
        return self._skipped_in_a_row == 0

    def record(self, **figures: torch.Tensor | float) -> None:
        """Log under stage/name, or stage/validation_name."""
        prefix = "" if self.training else "validation_"
        if self.training and (self.global_step + 1) % LOG_EVERY:
            return
        for name, figure in figures.items():
            key = f"{self.name}/{prefix}{name}"
            self.log(
                key, figure, prog_bar=name == "loss", batch_size=1, sync_dist=not self.training
            )
