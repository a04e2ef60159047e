"""The stages that train a model."""

from dataclasses import replace
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from torch import nn

from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.scm.deep import DeepSCM, seeded
from lightning_ncf.training.attributes import AttributesPlan
from lightning_ncf.training.images import FineTuningPlan, ImagePlan, PredictorPlan
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.trainers import fit_plan

_CALIBRATION_ROWS = 4096


def stage_names(model: DeepSCM) -> list[str]:
    """In training order. The predictors come first, so that the image stage can be watched."""
    order = (
        ["attributes", "judge", "guide", "image", "fine_tuning"] if model.image else ["attributes"]
    )
    return [name for name in order if getattr(model.config.stages, name).steps]


def stage_network(model: DeepSCM, stage: str) -> nn.Module:
    """What a stage trains."""
    if stage == "attributes":
        return model.scm
    return model.get_submodule(f"image.{stage if stage in ('judge', 'guide') else 'mechanism'}")


def train_stage(
    model: DeepSCM,
    stage: str,
    train: Rows,
    validation: Rows,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
    callbacks: list[pl.Callback] | None = None,
) -> pl.Trainer:
    config = model.config
    if stage == "attributes":
        train, validation = replace(train, images=None), replace(validation, images=None)
        stop_early = config.trainer.max_steps is None
        plan = AttributesPlan(model.scm, config.stages.attributes, config.seed, stop_early)
        plan.prepare(train)
        trainer = fit_plan(plan, train, validation, config.trainer, logger, checkpoint, callbacks)
        plan.finish(train, validation)
        return trainer
    train, validation = train.complete(), validation.complete()
    with seeded(config.seed, f"{stage} plan"):
        image_plan = _image_plan(model, stage, train)
    return fit_plan(image_plan, train, validation, config.trainer, logger, checkpoint, callbacks)


def _image_plan(model: DeepSCM, stage: str, train: Rows) -> Plan:
    assert model.image is not None
    if stage == "fine_tuning":
        return FineTuningPlan(model, train[:_CALIBRATION_ROWS])
    if stage == "image":
        if model.config.trainer.compile:
            model.image.mechanism.compile()
        return ImagePlan(model, model.image.mechanism)
    return PredictorPlan(model, getattr(model.image, stage), stage)
