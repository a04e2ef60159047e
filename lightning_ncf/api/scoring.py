"""One model on some rows: its results, and their files."""

import json
import logging
import math
from pathlib import Path

import torch
from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.api.model import Model
from lightning_ncf.callbacks import Evaluation
from lightning_ncf.data_modules.module import CausalDataModule
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.data_modules.splits import Source
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing
from lightning_ncf.metrics.judges import Judge
from lightning_ncf.metrics.model_check import check_model
from lightning_ncf.metrics.results import Results
from lightning_ncf.report.page import render_page
from lightning_ncf.report.text import summary_text
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.tables import rows_of
from lightning_ncf.training.building import rows_for
from lightning_ncf.training.quiet import quiet_lightning
from lightning_ncf.training.testing import Tester
from lightning_ncf.training.trainers import make_trainer

log = logging.getLogger(__name__)

METRICS_VERSION = 1
RESULT_FILES = ("rows.parquet", "metrics.json", "report.html")
# A batch's images are read at once.
_MOST_IMAGE_BYTES = 2**27


def load_test_rows(model: Model, source: Source) -> tuple[Rows, list[Judge]]:
    test, data = source.test(), model.config.data
    with rows_of(data.test_table or data.table):
        rows = rows_for(model, test.split)
    if not len(rows.complete()):
        raise InputError("No test row has a value for every variable.")
    return rows, test.judges


def rows_used(model: Model, test: Rows) -> Rows:
    rows, settings = test.complete(), model.config.evaluation
    is_cut = len(rows) > min(settings.max_rows, settings.costly_rows)
    # A user's file may be sorted, and then its first rows are no fair sample.
    if is_cut and model.config.data.source == "table":
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return rows[: settings.max_rows]


def run_callback(callback: Evaluation, rows: Rows) -> Results:
    """On the devices of the model's config. Every rank must call it."""
    model, size = callback.model, callback.settings.batch_size
    if model.image is not None:
        size = min(size, max(1, _MOST_IMAGE_BYTES // math.prod(model.image.shape)))
    data = CausalDataModule(test=rows, evaluation_batch_size=size)
    with quiet_lightning():
        trainer = make_trainer(model.config.trainer, "evaluation", None, callbacks=[callback])
        trainer.test(Tester(model), datamodule=data, verbose=False)
    assert callback.results is not None
    return callback.results


def score(model: Model, test: Rows, judges: list[Judge], judged_by: Model | None = None) -> Results:
    config, rows = model.config, rows_used(model, test)
    results = run_callback(Evaluation(model, judges, judged_by=judged_by), rows)
    incomplete = len(test) - len(test.complete())
    results.metrics.update(
        version=METRICS_VERSION,
        test_rows={"all": len(test), "incomplete": incomplete, "used": len(rows)},
        model_check=check_model(model.scm, rows.values, RowRandom.of(rows.index, config.seed)),
        variables={
            m.variable.name: [m.variable.describe(), m.describe()] for m in model.scm.learned()
        },
        config=config.without_paths(),
    )
    return results


@rank_zero_only
def write_results(results: Results, folder: Path) -> None:
    """The page comes last: a run counts as finished once it is there."""
    with replacing(folder / "rows.parquet") as staged:
        results.rows.to_parquet(staged, index=False)
    with replacing(folder / "metrics.json") as staged:
        staged.write_text(
            json.dumps(results.metrics, indent=1, ensure_ascii=False), encoding="utf-8"
        )
    with replacing(folder / "report.html") as staged:
        staged.write_text(render_page(results), encoding="utf-8")


@rank_zero_only
def announce(results: Results, folder: Path) -> None:
    log.info("\n%s\n\nReport: %s", summary_text(results.metrics), folder / "report.html")
