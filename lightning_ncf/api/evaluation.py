"""`ncf.evaluate`: a model's test rows to rows.parquet, metrics.json and report.html."""

import itertools
import json
import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.api.model import Model
from lightning_ncf.callbacks import Evaluation
from lightning_ncf.checkpoint import load_model, model_file
from lightning_ncf.config.loading import parse_overrides
from lightning_ncf.data_modules.module import CausalDataModule
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.data_modules.sources import Source, open_source
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing
from lightning_ncf.metrics.judges import Judge
from lightning_ncf.metrics.model_check import check_model
from lightning_ncf.metrics.results import Results
from lightning_ncf.report.page import render_page
from lightning_ncf.report.text import summary_text
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.training.testing import Tester
from lightning_ncf.training.tracking import tracking
from lightning_ncf.training.trainers import make_trainer, quiet_lightning

log = logging.getLogger(__name__)

METRICS_VERSION = 1
_FILES = ("rows.parquet", "metrics.json", "report.html")
# Everything else was fixed by training.
_OPEN_KEYS = (
    *("evaluation.", "trainer.", "wandb.", "seed"),
    *("data.root", "data.mnist", "data.table", "data.test_table"),
    *("image.pixel_temperature", "image.latent_temperature", "image.correction_steps"),
    "image.mediator_weight",
)


def evaluate(
    model: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    overrides: Iterable[str] = (),
) -> Results:
    """Evaluate a model file or a run folder. Earlier results are never overwritten: by default they
    go to the first free one of `evaluation`, `evaluation-2`, … beside the model."""
    path, changes = model_file(Path(model)), parse_overrides(overrides)
    for key in _dotted(changes):
        if not key.startswith(_OPEN_KEYS):
            raise InputError(
                f"{key} cannot be set in an evaluation. These can: {', '.join(_OPEN_KEYS)}."
            )
    # How many devices trained a model says nothing about this machine.
    one_device = {"devices": 1, "num_nodes": 1, "accelerator": "auto"} | changes.get("trainer", {})
    offline = {"mode": "offline"} | changes.get("wandb", {})
    loaded = load_model(Model, path, changes | {"trainer": one_device, "wandb": offline})
    folder = _free_folder(path.parent) if out is None else Path(out)
    if _holds_results(folder):
        raise InputError(f"{folder} already holds an evaluation. Choose another --out.")
    source, data = open_source(loaded.config), loaded.config.data
    if data.source == "table" and data.test_table is None:
        _check_same_split(loaded, source)
    test, judges = load_test_rows(loaded, source)
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        folder.mkdir(parents=True, exist_ok=True)
    with tracking(loaded.config, folder, "evaluate") as logger:
        return run_evaluation(loaded, test, judges, folder, logger)


def _dotted(changes: Any, prefix: str = "") -> list[str]:
    if not isinstance(changes, dict):
        return [prefix.removeprefix(".")]
    return [key for name, value in changes.items() for key in _dotted(value, f"{prefix}.{name}")]


def _holds_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILES)


def _free_folder(parent: Path) -> Path:
    folders = (parent / f"evaluation{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    return next(each for each in folders if not _holds_results(each))


def _check_same_split(model: Model, source: Source) -> None:
    if fingerprint(Rows.of(model.variables, *source.training()[0])) != model.fitted_on:
        raise InputError(
            f"{model.config.data.table} is not the table that the model was trained on, so its "
            "test rows cannot be told from the training rows. Name others with data.test_table."
        )


def load_test_rows(model: Model, source: Source) -> tuple[Rows, list[Judge]]:
    test = source.test()
    rows = Rows.of(model.variables, *test.split)
    if not len(rows.complete()):
        raise InputError("No test row has a value for every variable.")
    return rows, test.judges


def run_evaluation(
    model: Model, test: Rows, judges: list[Judge], folder: Path, logger: Logger | None
) -> Results:
    config, complete = model.config, test.complete()
    rows = complete[: config.evaluation.max_rows]
    callback = Evaluation(model, judges)
    data = CausalDataModule(test=rows, evaluation_batch_size=config.evaluation.batch_size)
    with quiet_lightning():
        trainer = make_trainer(config.trainer, "evaluation", logger, callbacks=[callback])
        trainer.test(Tester(model), datamodule=data, verbose=False)
    assert callback.results is not None
    results = callback.results
    results.metrics.update(
        version=METRICS_VERSION,
        test_rows={"all": len(test), "incomplete": len(test) - len(complete), "used": len(rows)},
        model_check=check_model(model.scm, rows.values, RowRandom.of(rows.index, config.seed)),
        variables={
            m.variable.name: [m.variable.describe(), m.describe()] for m in model.scm.learned()
        },
        config=config.without_paths(),
    )
    if trainer.is_global_zero:
        _write(results, folder)
        log.info("\n%s\n\nReport: %s", summary_text(results.metrics), folder / "report.html")
    return results


def _write(results: Results, folder: Path) -> None:
    with replacing(folder / "rows.parquet") as staged:
        results.rows.to_parquet(staged, index=False)
    with replacing(folder / "metrics.json") as staged:
        staged.write_text(
            json.dumps(results.metrics, indent=1, ensure_ascii=False), encoding="utf-8"
        )
    with replacing(folder / "report.html") as staged:
        staged.write_text(render_page(results), encoding="utf-8")
