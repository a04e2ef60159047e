"""From tables to an untrained model, and through the stages that train it."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pandas as pd
import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from torch import nn

from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.data_modules.splits import Split
from lightning_ncf.graph import as_graph
from lightning_ncf.scm.deep import DeepSCM, seeded
from lightning_ncf.scm.inference import infer_variables
from lightning_ncf.training.attributes import AttributesPlan
from lightning_ncf.training.images import FineTuningPlan, ImagePlan, PredictorPlan
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.trainers import fit_plan

Model = TypeVar("Model", bound=DeepSCM)

_CALIBRATION_ROWS = 4096


def build_model(
    kind: type[Model],
    config: Config,
    train: Split,
    validation: Split,
) -> tuple[Model, Rows, Rows]:
    """Infer the variables from the rows that are fitted on, and encode those rows."""
    names = as_graph(config.graph).without(config.data.image_column).nodes
    variables = infer_variables(pd.concat([train.table, validation.table]), names, config.variables)
    shape = None if train.images is None else (*train.images.shape[1:],)
    model = kind(config, variables, shape)  # type: ignore[arg-type]
    train_rows, validation_rows = (Rows.of(variables, *split) for split in (train, validation))
    model.fitted_on = fingerprint(train_rows)
    return model, train_rows, validation_rows


def describe_data(model: DeepSCM, *splits: Rows) -> str:
    lines = [f"{sum(map(len, splits)):,} rows, {len(splits[-1]):,} of them held out for validation"]
    for name, variable in model.variables.items():
        empty = sum(int(rows.values[name].isnan().sum()) for rows in splits)
        note = f"; {empty:,} empty cells, left out for it and its children" if empty else ""
        lines.append(f"  {name}: {variable.describe()}{note}")
    return "\n".join(lines)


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
