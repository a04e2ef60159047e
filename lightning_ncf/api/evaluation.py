"""`ncf.evaluate`: models' test rows to tables and a report."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from lightning_ncf.api.comparison import (
    TABLE_FILE,
    check_same_variables,
    model_names,
    rows_digest,
    run_comparison,
)
from lightning_ncf.api.model import Model
from lightning_ncf.api.scoring import RESULT_FILES, announce, load_test_rows, score, write_results
from lightning_ncf.api.tracked_run import track_run
from lightning_ncf.callbacks.evaluator import planned_changes
from lightning_ncf.callbacks.logs import log_results
from lightning_ncf.checkpoint import load_model, model_file
from lightning_ncf.config.evaluation import Seeds
from lightning_ncf.config.loading import parse_overrides
from lightning_ncf.config.schema import merged
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.errors import InputError
from lightning_ncf.files import writing
from lightning_ncf.metrics.comparison import Comparison
from lightning_ncf.metrics.judges import Judge
from lightning_ncf.metrics.results import Results
from lightning_ncf.training.building import rows_for
from lightning_ncf.training.ranks import first_rank_first, from_first_rank, job
from lightning_ncf.training.tracker import Tracker

log = logging.getLogger(__name__)

Place = str | PathLike[str]

# Everything else was fixed by training.
_OPEN_KEYS = (
    *("evaluation.", "trainer.", "wandb.", "logging.", "seed"),
    *("data.root", "data.mnist", "data.table", "data.test_table", "data.cache"),
    *("image.pixel_temperature", "image.latent_temperature", "image.correction_steps"),
    "image.mediator_weight",
)
# How a model was trained says nothing about this machine, or about what may leave it.
_HERE = {
    "trainer": {"devices": 1, "num_nodes": 1, "accelerator": "auto"},
    "wandb": {"mode": "offline"},
}


def evaluate(
    model: Place | Sequence[Place], out: Place | None = None, overrides: Iterable[str] = ()
) -> Results | Comparison:
    """Evaluate a model file or a run folder. Several of them, or several seeds (`seed=[0,1,2]`),
    give a `Comparison`, with the queries of the first.

    Earlier results are never overwritten: by default they go to the first free one of
    `evaluation`, `evaluation-2`, … beside the first model, or of `comparison`, `comparison-2`, ….
    """
    places = [model] if isinstance(model, str | PathLike) else model
    files, changes = [model_file(Path(place)) for place in places], parse_overrides(overrides)
    if not files:
        raise InputError("Name a model to evaluate.")
    for key in _dotted(changes):
        if not key.startswith(_OPEN_KEYS):
            raise InputError(
                f"{key} cannot be set in an evaluation. These can: {', '.join(_OPEN_KEYS)}."
            )
    seeds = Seeds.parse({"seed": changes.pop("seed")}).seed if "seed" in changes else ()
    changes = merged(_HERE, changes) | ({"seed": seeds[0]} if seeds else {})
    models = _load(files, changes)
    first, is_comparison = next(iter(models.values())), len(models) > 1 or len(seeds) > 1
    stem = files[0].with_name("comparison" if is_comparison else "evaluation")
    with job(first.config.trainer):
        with first_rank_first():
            test, judges = _shared_test_rows(models)
        folder = from_first_rank(lambda: _claim(stem, out))
        with track_run(first, folder, "evaluate") as logger:
            if not is_comparison:
                return _evaluate_one(first, test, judges, folder, logger)
            comparison = run_comparison(models, seeds or [first.config.seed], test, judges, folder)
            logger.log_metrics({"comparison/table": comparison.table})
            return comparison


def _evaluate_one(
    model: Model, test: Rows, judges: list[Judge], folder: Path, logger: Tracker
) -> Results:
    results = score(model, test, judges)
    log_results([logger], model, results, "test", sum(model.steps.values()))
    write_results(results, folder)
    announce(results, folder)
    return results


def _dotted(changes: Any, prefix: str = "") -> list[str]:
    if not isinstance(changes, dict):
        return [prefix.removeprefix(".")]
    return [key for name, value in changes.items() for key in _dotted(value, f"{prefix}.{name}")]


def _load(files: list[Path], changes: dict[str, Any]) -> dict[str, Model]:
    """By name, each with the queries and the devices of the first."""
    names = model_names(files)
    models = {name: load_model(Model, f, changes) for name, f in zip(names, files, strict=True)}
    check_same_variables(models)
    first, *others = models.values()
    asked = tuple(planned_changes(first, first.config.evaluation))
    settings = first.config.evaluation.model_copy(update={"change": asked})
    for other in others:
        planned_changes(other, settings)
        shared = {"evaluation": settings, "trainer": first.config.trainer}
        other.config = other.config.model_copy(update=shared)
    return models


def _claim(stem: Path, out: Place | None) -> Path:
    if out is not None:
        if any((Path(out) / name).exists() for name in (*RESULT_FILES, TABLE_FILE, "checkpoints")):
            raise InputError(f"{out} already holds an evaluation or a run. Choose another --out.")
        with writing(Path(out)):
            Path(out).mkdir(parents=True, exist_ok=True)
        return Path(out)
    # Making the folder claims it, so evaluations that start together get one each.
    for number in itertools.count(1):
        folder = Path(f"{stem}-{number}") if number > 1 else stem
        with writing(folder), suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _shared_test_rows(models: dict[str, Model]) -> tuple[Rows, list[Judge]]:
    (name, first), *others = models.items()
    test, judges = _test_rows(name, first)
    expected = rows_digest(first, test) if others else None
    for other, model in others:
        if rows_digest(model, _test_rows(other, model)[0]) != expected:
            raise InputError(
                f"{name} and {other} have different test rows, so their figures cannot be "
                "compared. Name rows that neither was trained on, with data.test_table or "
                "data.root."
            )
    return test, judges


def _test_rows(name: str, model: Model) -> tuple[Rows, list[Judge]]:
    data = model.config.data
    # A model file can name any path, so the user sees which is read.
    if place := data.test_table or data.table or data.root:
        log.info("The test rows of %s come from %s.", name, place)
    source = open_source(model.config)
    is_split_off = data.source == "table" and data.test_table is None
    if is_split_off and fingerprint(rows_for(model, source.training()[0])) != model.fitted_on:
        raise InputError(
            f"{data.table} is not the table that the model was trained on (or its images have "
            "changed), so its test rows cannot be told from the training rows. Name others with "
            "data.test_table."
        )
    return load_test_rows(model, source)
