"""When a stage saves, and how it stops on a signal."""

import logging
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins import TorchCheckpointIO

from lightning_ncf.checkpoint import read_tensors, write_tensors
from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.training import stopping
from lightning_ncf.training.ranks import largest
from lightning_ncf.training.stage_files import StageFiles
from lightning_ncf.training.strategy import FlatDDP

log = logging.getLogger(__name__)


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        write_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **options: Any) -> dict[str, Any]:
        return read_tensors(Path(path))


class ResumePoints(pl.Callback):
    """Saves at the end of a step, when the averaged weights are not swapped in: by steps, by
    time, at the stage's end, and on a signal, after which it raises `Interrupted`."""

    def __init__(self, files: StageFiles, config: TrainerConfig) -> None:
        self._files, self._config = files, config

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._note_save(trainer.global_step)

    def on_load_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: Any) -> None:
        log.info("Resuming from step %d of stage %s.", checkpoint["global_step"], pl_module.name)

    def _note_save(self, step: int) -> None:
        self._saved_step, self._saved_at = step, time.monotonic()

    def _ballot(self) -> tuple[bool, bool]:
        minutes = (time.monotonic() - self._saved_at) / 60
        return bool(stopping.received()), minutes >= self._config.checkpoint_minutes

    def on_before_optimizer_step(self, trainer: pl.Trainer, *args: Any) -> None:
        if isinstance(trainer.strategy, FlatDDP):
            trainer.strategy.ballot = self._ballot()

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not pl_module.ends_step(batch_idx):
            return
        # Signals and clocks differ between ranks, and all must save at the same step.
        strategy = trainer.strategy
        must_stop, is_time = strategy.votes if isinstance(strategy, FlatDDP) else self._ballot()
        step, every = trainer.global_step, self._config.checkpoint_every
        is_due = is_time or step // every > self._saved_step // every
        is_last = step == trainer.max_steps or trainer.should_stop
        if must_stop or is_last or (is_due and pl_module.is_healthy):
            trainer.save_checkpoint(self._files.point(step), weights_only=False)
            if trainer.is_global_zero:
                self._files.prune(self._config.keep_checkpoints)
            self._note_save(step)
        if must_stop:
            log.info("Saved step %d of stage %s.", step, pl_module.name)
            stopping.pass_on(largest(stopping.received()))
            stopping.check()

    def on_validation_batch_start(self, trainer: pl.Trainer, *args: Any, **options: Any) -> None:
        if self._saved_step == trainer.global_step:
            stopping.check()

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: Any) -> None:
        # Lightning would start a new epoch from here, but the stage may be made longer.
        checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["is_last_batch"] = False
