"""Lightning Trainers, set up from the config."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import TQDMProgressBar, WeightAveraging
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch import Tensor

from lightning_ncf.checkpoint import read_tensors, write_tensors
from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.data_modules.module import CausalDataModule
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import InputError
from lightning_ncf.scm.deep import derive_seed, seeded
from lightning_ncf.training.plan import LOG_EVERY, Plan

log = logging.getLogger(__name__)

_IMAGE_VALIDATION_ROWS, _IMAGE_VALIDATION_BATCH = 2048, 128


def accelerator(config: TrainerConfig) -> str:
    """CUDA or the CPU; Apple's GPUs have no float64, which the attributes need."""
    if config.accelerator == "cpu" or (
        config.accelerator == "auto" and not torch.cuda.is_available()
    ):
        return "cpu"
    if torch.cuda.device_count() < config.devices:
        raise InputError(
            f"trainer.devices is {config.devices}, but torch sees {torch.cuda.device_count()} GPUs."
        )
    return "cuda"


def has_bfloat16(device_type: str) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def make_trainer(
    config: TrainerConfig, title: str, logger: Logger | None, **options: Any
) -> pl.Trainer:
    callbacks = [*options.pop("callbacks", []), *([_TitledBar(title)] if config.progress else [])]
    strategy = options.pop("strategy", "ddp")
    return pl.Trainer(
        accelerator=accelerator(config),
        devices=config.devices,
        num_nodes=config.num_nodes,
        strategy=strategy if config.devices * config.num_nodes > 1 else "auto",
        logger=logger or False,
        callbacks=callbacks,
        enable_progress_bar=config.progress,
        enable_checkpointing=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        plugins=[_AtomicCheckpoints()],
        **options,
    )


def fit_plan(
    plan: Plan,
    train: Rows,
    validation: Rows,
    config: TrainerConfig,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
    callbacks: list[pl.Callback] | None = None,
) -> pl.Trainer:
    """Train one stage, from `checkpoint` if it exists. The plan ends with its averaged weights."""
    stage, has_images = plan.stage, train.images is not None
    steps = config.max_steps or stage.steps
    callbacks = [WeightAveraging(multi_avg_fn=_Average(stage.ema)), *(callbacks or [])]
    if checkpoint is not None:
        callbacks.append(_ResumePoint(checkpoint, config.checkpoint_every))
    native = config.precision == "auto" and has_bfloat16(accelerator(config))
    if has_images:
        validation = validation[:_IMAGE_VALIDATION_ROWS]
    data = CausalDataModule(
        train,
        validation,
        batch_size=stage.batch_size,
        evaluation_batch_size=_IMAGE_VALIDATION_BATCH if has_images else len(validation),
        seed=derive_seed(plan.seed, plan.name),
    )
    with quiet_lightning(), seeded(plan.seed, plan.name):
        trainer = make_trainer(
            config,
            plan.name,
            logger,
            callbacks=callbacks,
            # Attributes stop one by one, and then get no gradient.
            strategy="ddp" if has_images else "ddp_find_unused_parameters_true",
            precision="bf16-mixed" if has_images and (native or config.precision == "bf16") else 32,
            max_steps=steps,
            val_check_interval=min(stage.validate_every, steps),
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            log_every_n_steps=LOG_EVERY,
        )
        resume = checkpoint if checkpoint is not None and checkpoint.exists() else None
        trainer.fit(plan.train(), datamodule=data, ckpt_path=resume)
    if plan.skipped and trainer.is_global_zero:
        log.warning("Stage %s skipped %d bad steps.", plan.name, plan.skipped)
    plan.eval()
    return trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners and its advice about loaders, which do not apply to ours."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [each.level for each in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        for each in loggers:
            each.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for each, level in zip(loggers, levels, strict=True):
                each.setLevel(level)


class _Average:
    """An exponential moving average that starts short, so that it forgets the initial weights."""

    def __init__(self, decay: float) -> None:
        self._decay = decay

    def __call__(self, averages: list[Tensor], weights: list[Tensor], count: Tensor | int) -> None:
        if averages[0].is_floating_point():
            decay = min(self._decay, (1 + int(count)) / (10 + int(count)))
            torch._foreach_lerp_(averages, weights, 1 - decay)


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        write_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **options: Any) -> dict[str, Any]:
        return read_tensors(Path(path))


class _ResumePoint(pl.Callback):
    """Saves at the end of a training batch, when the averaged weights are not swapped in."""

    def __init__(self, path: Path, every: int) -> None:
        self._path, self._every = path, every

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if trainer.global_step and trainer.is_global_zero:
            log.info("Resuming from step %d of stage %s.", trainer.global_step, pl_module.name)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, *args: Any) -> None:
        is_due = trainer.global_step % self._every == 0 and trainer.global_step < trainer.max_steps
        if is_due and pl_module.is_healthy:
            trainer.save_checkpoint(self._path, weights_only=False)


class _TitledBar(TQDMProgressBar):
    def __init__(self, title: str) -> None:
        super().__init__(refresh_rate=1 if title == "evaluation" else LOG_EVERY)
        self._title = title

    def on_train_epoch_start(self, trainer: pl.Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)
        self.train_progress_bar.set_description(self._title)

    def on_test_batch_start(self, *args: Any, **options: Any) -> None:
        super().on_test_batch_start(*args, **options)
        self.test_progress_bar.set_description(self._title)

    def init_validation_tqdm(self) -> Any:
        return Tqdm(disable=True)

    def get_metrics(self, *args: Any) -> dict[str, Any]:
        shown = super().get_metrics(*args)
        return {name.rpartition("/")[2]: value for name, value in shown.items() if name != "v_num"}
