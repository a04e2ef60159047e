"""`ncf.train`: every stage of a config into a run folder, then its evaluation."""

import logging
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from pytorch_lightning.loggers import Logger

from lightning_ncf.api.model import Model, load
from lightning_ncf.api.scoring import load_test_rows
from lightning_ncf.api.tracked_run import finish_run, stage_callbacks, track_run
from lightning_ncf.callbacks.evaluator import planned_changes
from lightning_ncf.config.loading import load_config
from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.errors import InputError, listing
from lightning_ncf.training.building import build_model, describe_data
from lightning_ncf.training.fitting import stage_names, stage_network, train_stage
from lightning_ncf.training.ranks import first_rank_first, from_first_rank, job
from lightning_ncf.training.run_folder import RunFolder
from lightning_ncf.training.run_record import RunRecord
from lightning_ncf.training.stages import planned_steps
from lightning_ncf.training.stopping import stopping

log = logging.getLogger(__name__)


def train(
    config: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Iterable[str] = (),
    stages: Sequence[str] = (),
) -> Model | None:
    """Train a YAML config or a preset into the folder `out`; the same call again resumes.

    With `stages`, only those are trained. Returns the model once every stage is done.
    SIGTERM, SIGUSR1 and Ctrl-C save a checkpoint and raise `Interrupted`.
    """
    settings, run = load_config(str(config), overrides), RunFolder(Path(out))
    names = planned_steps(settings)
    for stage in stages:
        if stage not in names:
            raise InputError(f"This run has no stage {stage!r}. Its stages are {listing(names)}.")
    with job(settings.trainer):
        try:
            return _run(settings, run, stages)
        finally:
            run.locks.release()


def _run(settings: Config, run: RunFolder, chosen: Sequence[str]) -> Model | None:
    with first_rank_first():
        run.check(settings)
        source = open_source(settings)
        model, rows, validation = build_model(Model, settings, *source.training())
        # Read now, so that a fault in the test rows shows before training and not after it.
        test, judges = load_test_rows(model, source)
        planned_changes(model, settings.evaluation)
    record = RunRecord.of(settings, model.fitted_on, rows)
    if from_first_rank(lambda: run.is_finished(record)):
        log.info("%s is already finished; nothing was changed.\nReport: %s", run.path, run.report)
        return load(run.path)
    from_first_rank(lambda: run.claim(record, chosen))
    log.info("%s", describe_data(model, rows, validation))

    with track_run(model, run.path) as logger:
        done = from_first_rank(run.done)
        for stage in stage_names(model):
            if stage in done:
                steps = _restore(model, run, stage)
                log.info("Resuming from step %d of stage %s, which is done.", steps, stage)
            elif stage in chosen or not chosen:
                _train(model, run, stage, rows, validation, logger)
        if not from_first_rank(lambda: run.claim_model(record)):
            left = ", ".join(stage for stage in stage_names(model) if stage not in run.done())
            log.info("%s", f"Still to train: {left}." if left else "Another job evaluates the run.")
            return None
        # Other jobs have finished these in the meantime.
        for stage in stage_names(model):
            if stage not in model.steps:
                _restore(model, run, stage)
        finish_run(model, validation, test, judges, run.path, logger)
    return model


def _restore(model: Model, run: RunFolder, stage: str) -> int:
    model.steps[stage] = run.stage(stage).restore(stage_network(model, stage))
    return model.steps[stage]


def _train(
    model: Model, run: RunFolder, stage: str, rows: Rows, validation: Rows, logger: Logger
) -> None:
    files, callbacks = run.stage(stage), stage_callbacks(model, stage, validation, model.steps)
    with stopping(at_once=False):
        train_stage(model, stage, rows, validation, logger, files, callbacks)
        from_first_rank(lambda: files.store(stage_network(model, stage), model.steps[stage]))
