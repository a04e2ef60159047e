"""What a training run logs, and how it ends: with figures, a model file and a report."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.api.model import Model
from lightning_ncf.api.scoring import announce, run_callback, score, write_results
from lightning_ncf.api.verdict import held_out_errors
from lightning_ncf.callbacks import Effectiveness
from lightning_ncf.callbacks.evaluation import WATCHED_ROWS
from lightning_ncf.callbacks.logs import log_results, named_figures
from lightning_ncf.checkpoint import MODEL_FILE, describe_model, save_model
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.metrics.judges import Judge
from lightning_ncf.metrics.results import Results
from lightning_ncf.training.fitting import stage_names
from lightning_ncf.training.history import History, latest_scalars
from lightning_ncf.training.tracker import Tracker, open_tracker

_IMAGE_STAGES = ("image", "fine_tuning")
_JUDGED_ROWS = 2048


def track_run(model: Model, folder: Path, job: str = "train") -> AbstractContextManager[Tracker]:
    config = model.config
    plain, about = config.without_paths(), describe_model(model)
    return open_tracker(config.wandb, config.logging, folder, job, plain, about)


class _Watch(Effectiveness):
    """One curve through both image stages. `finish_run` adds its last point."""

    def __init__(self, model: Model, rows: Rows, earlier_steps: int) -> None:
        super().__init__(model, watch=rows, solver="default")
        self._earlier_steps = earlier_steps

    def watch(self, trainer: pl.Trainer, step: int) -> None:
        if step < trainer.max_steps:
            super().watch(trainer, self._earlier_steps + step)


class _StepCount(pl.Callback):
    def __init__(self, stage: str) -> None:
        self._name = f"{stage}/steps"

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        for logger in trainer.loggers:
            logger.log_metrics({self._name: trainer.global_step}, trainer.global_step)


def stage_callbacks(
    model: Model, stage: str, validation: Rows, trained: Collection[str]
) -> list[pl.Callback]:
    """The image stages log effectiveness and grids, if the networks they need are `trained`."""
    callbacks: list[pl.Callback] = [_StepCount(stage)]
    needed = {"attributes", "judge", "guide"}.intersection(stage_names(model))
    if stage in _IMAGE_STAGES and needed <= set(trained):
        earlier_steps = 0 if stage == "image" else model.steps.get("image", 0)
        callbacks.append(_Watch(model, validation, earlier_steps))
    return callbacks


def finish_run(
    model: Model, validation: Rows, test: Rows, judges: list[Judge], folder: Path, logger: Tracker
) -> Results:
    """Save and evaluate a trained model. Every rank must call it."""
    save = rank_zero_only(save_model)
    logged = latest_scalars(History(folder).read())
    model.figures = {n: v for n, v in logged.items() if n.partition("/")[0] in stage_names(model)}
    if model.image is not None:
        held_out = validation.complete()[:_JUDGED_ROWS]
        model.judge_errors = held_out_errors(model.image, held_out)
    # Saved now too, so that a fault in the evaluation still leaves a model.
    save(model.cpu().eval(), folder / MODEL_FILE)
    model.figures |= _validate(model, validation.complete(), logger)
    results = score(model, test, judges)
    model.figures |= named_figures(model, results, "test")
    log_results([logger], model, results, "test", sum(model.steps.values()))
    save(model, folder / MODEL_FILE)
    if model.config.wandb.log_model:
        logger.log_model(lambda path: save_model(model, path, with_paths=False))
    write_results(results, folder / "evaluation")
    announce(results, folder / "evaluation")
    return results


def _validate(model: Model, rows: Rows, logger: Tracker) -> dict[str, float]:
    """The figures that a sweep may optimise."""
    if not len(rows):
        return {}
    with torch.no_grad():
        terms = [each.log_prob(rows.values).mean() for each in model.scm.learned()]
    figures = {"validation/log_likelihood": float(sum(terms))}
    logger.log_metrics(figures, model.steps.get("attributes", 0))
    if model.image is None:
        return figures
    results = run_callback(Effectiveness(model, solver="default"), rows[:WATCHED_ROWS])
    step = sum(model.steps.get(stage, 0) for stage in _IMAGE_STAGES)
    log_results([logger], model, results, "validation", step)
    return figures | named_figures(model, results, "validation")
