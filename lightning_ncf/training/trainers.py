"""Lightning Trainers, set up from the config."""

import logging
import os
import signal
import sys
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import MixedPrecision, Precision

from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.data_modules.module import CausalDataModule
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import InputError
from lightning_ncf.scm.deep import derive_seed, seeded
from lightning_ncf.training.allocator import keep_freed_memory
from lightning_ncf.training.averaging import MovingAverage
from lightning_ncf.training.launching import accelerator, environment
from lightning_ncf.training.plan import LOG_EVERY, Plan
from lightning_ncf.training.quiet import quiet_lightning
from lightning_ncf.training.ranks import from_first_rank, job
from lightning_ncf.training.resume_points import AtomicCheckpoints, ResumePoints
from lightning_ncf.training.stage_files import StageFiles
from lightning_ncf.training.strategy import FlatDDP

log = logging.getLogger(__name__)

_IMAGE_VALIDATION_ROWS, _IMAGE_VALIDATION_BATCH = 2048, 128


def has_bfloat16(device_type: str) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def make_trainer(
    config: TrainerConfig, title: str, logger: Logger | None, **options: Any
) -> pl.Trainer:
    callbacks = [*options.pop("callbacks", []), *([_TitledBar(title)] if config.progress else [])]
    trainer = pl.Trainer(
        accelerator=accelerator(config),
        devices=config.devices,
        num_nodes=config.num_nodes,
        strategy=FlatDDP() if config.ranks > 1 else "auto",
        logger=logger or False,
        callbacks=[_KeepCtrlC(), *callbacks],
        enable_progress_bar=config.progress,
        enable_checkpointing=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        plugins=[AtomicCheckpoints(), environment(config), *options.pop("plugins", [])],
        # Under SLURM, Lightning resumes from any hpc_ckpt file that it finds in this folder.
        default_root_dir=os.devnull,
        **options,
    )
    # Lightning's SIGTERM handler saves nothing and hangs with several ranks, and its poll for that
    # signal costs a broadcast every step. It has no switch for either; `ranks.job` does the work.
    vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
    vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None
    return trainer


def fit_plan(
    plan: Plan,
    train: Rows,
    validation: Rows,
    config: TrainerConfig,
    logger: Logger | None = None,
    files: StageFiles | None = None,
    callbacks: list[pl.Callback] | None = None,
) -> pl.Trainer:
    """Train one stage, from the newest point in `files`. The plan ends with averaged weights."""
    stage, has_images = plan.stage, train.images is not None
    steps, accumulated = config.max_steps or stage.steps, config.accumulate_grad_batches
    average = MovingAverage(stage.ema)
    callbacks = [average, *plan.callbacks(average, validation), *(callbacks or [])]
    if files is not None:
        callbacks.append(ResumePoints(files, config))
    if has_images:
        keep_freed_memory()
        validation = validation[:_IMAGE_VALIDATION_ROWS]
    data = CausalDataModule(
        train,
        validation,
        batch_size=stage.batch_size,
        evaluation_batch_size=_IMAGE_VALIDATION_BATCH if has_images else len(validation),
        seed=derive_seed(plan.seed, plan.name),
    )
    with job(config) if config.ranks > 1 else nullcontext(), quiet_lightning():
        trainer = make_trainer(
            config,
            plan.name,
            logger,
            callbacks=callbacks,
            plugins=[_precision(config) if has_images else Precision()],
            max_steps=steps,
            accumulate_grad_batches=accumulated,
            val_check_interval=min(stage.validate_every, steps) * accumulated,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            log_every_n_steps=LOG_EVERY,
        )
        newest = from_first_rank(lambda: files.points()[-1:] if files else [])
        try:
            with seeded(plan.seed, plan.name, trainer.strategy.root_device):
                trainer.fit(plan.train(), datamodule=data, ckpt_path=next(iter(newest), None))
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"Stage {plan.name} ran out of GPU memory. Free the GPU, or start a run with a "
                f"lower stages.{plan.name}.batch_size and a higher trainer.accumulate_grad_batches."
            ) from error
    # Lightning calls no hook if the checkpoint was already at the last step.
    for callback in () if average.has_started else callbacks:
        callback.on_train_end(trainer, plan)
    if plan.skipped and trainer.is_global_zero:
        log.warning("Stage %s skipped %d bad steps.", plan.name, plan.skipped)
    plan.eval()
    return trainer


def _precision(config: TrainerConfig) -> Precision:
    device = accelerator(config)
    if config.precision == "fp16":
        return MixedPrecision("16-mixed", device)
    if config.precision == "bf16" or (config.precision == "auto" and has_bfloat16(device)):
        return MixedPrecision("bf16-mixed", device)
    return Precision()


class _KeepCtrlC(pl.Callback):
    """Lightning answers a KeyboardInterrupt by ending the program, and ignores all later ones."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGINT)

    def on_exception(self, trainer: pl.Trainer, pl_module: Any, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            signal.signal(signal.SIGINT, self._handler)
            raise exception


class _TitledBar(TQDMProgressBar):
    def __init__(self, title: str) -> None:
        # A job's log file keeps every redrawing.
        steps = LOG_EVERY if sys.stdout.isatty() else 25 * LOG_EVERY
        super().__init__(refresh_rate=1 if title == "evaluation" else steps)
        self._title = title

    def on_train_start(self, *args: Any) -> None:
        super().on_train_start(*args)
        # Lightning starts no epoch on resuming, which would leave the bar without its length.
        self.on_train_epoch_start(self.trainer)

    def on_train_epoch_start(self, trainer: pl.Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)
        bar = self.train_progress_bar
        bar.n = bar.initial = trainer.global_step * trainer.accumulate_grad_batches
        bar.total = trainer.max_steps * trainer.accumulate_grad_batches
        bar.set_description(self._title)

    def on_test_batch_start(self, *args: Any, **options: Any) -> None:
        super().on_test_batch_start(*args, **options)
        self.test_progress_bar.set_description(self._title)

    def init_validation_tqdm(self) -> Any:
        return Tqdm(disable=True)

    def get_metrics(self, *args: Any) -> dict[str, Any]:
        shown = super().get_metrics(*args)
        return {name.rpartition("/")[2]: value for name, value in shown.items() if name != "v_num"}
