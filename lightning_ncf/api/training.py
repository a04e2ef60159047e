"""`ncf.train`: every stage of a config into a run folder, then its evaluation."""

import logging
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.api.evaluation import load_test_rows, run_evaluation
from lightning_ncf.api.model import Model, load
from lightning_ncf.callbacks import Effectiveness
from lightning_ncf.callbacks.evaluator import planned_changes
from lightning_ncf.config.loading import load_config
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.errors import InputError, listing
from lightning_ncf.training.building import build_model, describe_data
from lightning_ncf.training.fitting import stage_names, stage_network, train_stage
from lightning_ncf.training.run_folder import RunFolder
from lightning_ncf.training.tracking import tracking
from lightning_ncf.training.trainers import accelerator

log = logging.getLogger(__name__)

_NEEDS = {"fine_tuning": ("attributes", "guide", "image")}


def train(
    config: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Iterable[str] = (),
    stages: Sequence[str] = (),
) -> Model | None:
    """Train a YAML config or a preset into the folder `out`; the same call again resumes.

    With `stages`, only those are trained. Returns the model once every stage is done.
    """
    settings, run = load_config(str(config), overrides), RunFolder(Path(out))
    run.check(settings)
    accelerator(settings.trainer)
    source = open_source(settings)
    model, train_rows, validation = build_model(Model, settings, *source.training())
    # Read now, so that a fault in the test rows shows before training and not after it.
    test, judges = load_test_rows(model, source)
    planned_changes(model, settings.evaluation)
    run.check_rows(model.fitted_on)
    pending = _pending(model, run, stages)
    is_first = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    report = run.evaluation / "report.html"
    if run.model.exists() and report.exists():
        log.info("%s is already finished; nothing was changed.\nReport: %s", run.path, report)
        return load(run.path)
    if is_first:
        run.claim(settings, model.fitted_on)
        log.info("%s", describe_data(model, train_rows, validation))

    with tracking(settings, run.path, "train") as logger:
        trained: list[str] = []
        for stage in stage_names(model):
            if stage in pending:
                _train(model, stage, train_rows, validation, run, logger, trained)
            elif run.is_done(stage):
                steps = run.restore(stage, stage_network(model, stage))
                if is_first:
                    log.info("Resuming from step %d of stage %s, which is done.", steps, stage)
            else:
                continue
            trained.append(stage)
        left = [stage for stage in stage_names(model) if stage not in trained]
        if left:
            log.info("Still to train: %s.", ", ".join(left))
            return None
        if is_first:
            model.save(run.model)
        run_evaluation(model.eval(), test, judges, run.evaluation, logger)
    return model


def _pending(model: Model, run: RunFolder, chosen: Sequence[str]) -> list[str]:
    names = stage_names(model)
    for stage in chosen:
        if stage not in names:
            raise InputError(f"This run has no stage {stage!r}. Its stages are {listing(names)}.")
        for earlier in _NEEDS.get(stage, ()):
            if earlier not in chosen and not run.is_done(earlier):
                raise InputError(f"Stage {stage!r} needs stage {earlier!r}. Train that first.")
    return [stage for stage in chosen or names if not run.is_done(stage)]


def _train(
    model: Model,
    stage: str,
    rows: Rows,
    validation: Rows,
    run: RunFolder,
    logger: Logger | None,
    trained: list[str],
) -> None:
    callbacks: list[Callback] = []
    readers = {"attributes", "judge", "guide"}.intersection(stage_names(model))
    if stage in ("image", "fine_tuning") and readers <= set(trained) and logger is not None:
        callbacks.append(Effectiveness(model, watch=validation, solver="default"))
    trainer = train_stage(
        model, stage, rows, validation, logger, run.resume_point(stage), callbacks
    )
    if trainer.is_global_zero:
        run.store(stage, stage_network(model, stage), trainer.global_step)
    trainer.strategy.barrier()
