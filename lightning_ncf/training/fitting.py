"""The stages that train a model."""

from dataclasses import replace

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from torch import nn

from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.scm.deep import DeepSCM, seeded
from lightning_ncf.training.attributes import AttributesPlan
from lightning_ncf.training.images import FineTuningPlan, ImagePlan, PredictorPlan
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.stage_files import StageFiles
from lightning_ncf.training.stages import planned_steps
from lightning_ncf.training.trainers import fit_plan

_CALIBRATION_ROWS = 4096


def stage_names(model: DeepSCM) -> list[str]:
    """In training order."""
    return list(planned_steps(model.config))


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
    files: StageFiles | None = None,
    callbacks: list[pl.Callback] | None = None,
) -> pl.Trainer:
    config = model.config
    if stage == "attributes":
        train, validation = replace(train, images=None), replace(validation, images=None)
        stop_early = config.trainer.max_steps is None
        plan = AttributesPlan(model.scm, config.stages.attributes, config.seed, stop_early)
        plan.prepare(train)
        trainer = fit_plan(plan, train, validation, config.trainer, logger, files, callbacks)
        plan.finish(train, validation)
    else:
        train, validation = train.complete(), validation.complete()
        with seeded(config.seed, f"{stage} plan"):
            images = _image_plan(model, stage, train)
        trainer = fit_plan(images, train, validation, config.trainer, logger, files, callbacks)
    model.steps[stage] = trainer.global_step
    return trainer


def _image_plan(model: DeepSCM, stage: str, train: Rows) -> Plan:
    assert model.image is not None
    if stage == "fine_tuning":
        return FineTuningPlan(model, train[:_CALIBRATION_ROWS])
    if stage == "image":
        if model.config.trainer.compile:
            model.image.mechanism.compile()
        return ImagePlan(model, model.image.mechanism)
    return PredictorPlan(model, getattr(model.image, stage), stage)
