"""However the test rows are dealt out, to batches or to ranks, the results are the same."""

import json
import subprocess
import sys
from unittest.mock import Mock

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from pytorch_lightning.loggers import CSVLogger, WandbLogger

import lightning_ncf as ncf
from lightning_ncf.api import scoring
from lightning_ncf.callbacks import Effectiveness
from lightning_ncf.data_modules import CausalDataModule, Rows
from lightning_ncf.data_modules.idx import write_idx
from lightning_ncf.data_modules.morphomnist.files import read_split
from lightning_ncf.data_modules.packed import PackedImages
from lightning_ncf.metrics.summary import scalars
from lightning_ncf.scm import deep
from lightning_ncf.training.testing import Tester as Module

QUIET = ["wandb.mode=disabled", "trainer.progress=false"]


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.rows, second.rows, rtol=1e-9)
    assert scalars(first.metrics) == pytest.approx(scalars(second.metrics), rel=1e-9)


def test_a_table_in_any_batches(chain, chain_table):
    table = chain_table.head(24).copy()
    table.loc[0, "x"] = None
    rows = Rows.of(chain.variables, table)
    settings = {"change": ["y"], "eps": [0.2], "methods": ["do", "natural", "backtracking"]}
    whole, *others = (
        scoring.run_callback(Effectiveness(chain, batch_size=size, **settings), rows)
        for size in (100, 1, 7)
    )
    assert all(whole.metrics["queries"][0]["counts"].values())
    assert whole.rows["index"].nunique() == 23
    for other in others:
        assert_same(whole, other)


def test_images_in_any_batches(digit_run, tmp_path, monkeypatch):
    monkeypatch.setattr(deep, "_CPU_PIXELS", 5 * 28 * 28)
    settings = [*QUIET, "evaluation.max_rows=13", "evaluation.costly_rows=6", "evaluation.eps=0.05"]
    whole, *others = (
        ncf.evaluate(digit_run, tmp_path / str(size), [*settings, f"evaluation.batch_size={size}"])
        for size in (100, 1, 7)
    )
    assert whole.rows["index"].nunique() == 13
    for other in others:
        assert_same(whole, other)


def test_a_comparison_of_images_on_two_ranks(digit_run, digits, tmp_path):
    # With 131 rows each rank has a chunk of images.
    data = [f"data.root={larger_test_set(digits, tmp_path / 'data', 131)}", "data.mnist=null"]
    settings = [*QUIET, *data, "seed=[0,1]", "evaluation.costly_rows=3", "trainer.accelerator=cpu"]
    command = [sys.executable, "-m", "lightning_ncf.cli", "evaluate", digit_run, *settings]
    command += ["trainer.devices=2", "evaluation.batch_size=50", "--out", tmp_path / "two"]
    done = subprocess.run(command, capture_output=True, timeout=400)
    assert done.returncode == 0, done.stderr.decode()
    alone = ncf.evaluate(digit_run, tmp_path / "one", settings).results["digits", 1]
    together = tmp_path / "two" / "model-1" / "seed-1"
    rows = pd.read_parquet(together / "rows.parquet")
    assert rows["index"].nunique() == 131
    pd.testing.assert_frame_equal(rows, alone.rows, rtol=1e-9, check_dtype=False)
    metrics = json.loads((together / "metrics.json").read_text())
    assert scalars(metrics) == pytest.approx(scalars(alone.metrics), rel=1e-9)
    tables = (pd.read_csv(tmp_path / name / "comparison.csv") for name in ("one", "two"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-7)


def larger_test_set(digits, folder, count):
    images, table = read_split(digits, "train")
    folder.mkdir()
    write_idx(images[:count], folder / "t10k-images-idx3-ubyte.gz")
    write_idx(table["digit"].to_numpy("uint8")[:count], folder / "t10k-labels-idx1-ubyte.gz")
    pd.read_csv(digits / "train-morpho.csv")[:count].to_csv(folder / "t10k-morpho.csv", index=False)
    return folder


def test_packed_images_are_never_read_all_at_once(tmp_path, monkeypatch):
    table = pd.DataFrame(
        {"size": torch.linspace(1, 2, 60), "photo": [f"{i}.png" for i in range(60)]}
    )
    for place, name in enumerate(table["photo"]):
        Image.new("L", (8, 8), 4 * place).save(tmp_path / name)
    table.to_csv(tmp_path / "t.csv", index=False)
    data = "{table: t.csv, image_column: photo, test_share: 0.5, cache: cache}"
    (tmp_path / "c.yaml").write_text(f"data: {data}\ngraph: [size -> photo]")
    settings = [*QUIET, f"data.cache={tmp_path / 'cache'}", "evaluation.costly_rows=0"]
    ncf.train(tmp_path / "c.yaml", tmp_path / "run", [*settings, "trainer.max_steps=1"])
    read, counts = PackedImages.to, []

    def counting(images, *arguments, **options):
        counts.append(len(images))
        return read(images, *arguments, **options)

    monkeypatch.setattr(PackedImages, "to", counting)
    monkeypatch.setattr(scoring, "_MOST_IMAGE_BYTES", 8 * 64)
    monkeypatch.setattr(deep, "_CPU_PIXELS", 4 * 64)
    assert ncf.evaluate(tmp_path / "run", overrides=settings).rows["index"].nunique() == 30
    assert max(counts) == 8


def test_a_users_own_wandb_logger_gets_figures_and_tables(chain, chain_table, tmp_path):
    logger = WandbLogger(experiment=(run := Mock()), save_dir=tmp_path)
    trainer = pl.Trainer(callbacks=[Effectiveness(chain)], logger=logger, accelerator="cpu")
    data = CausalDataModule(test=Rows.of(chain.variables, chain_table.head(5)))
    trainer.test(Module(chain), datamodule=data)
    (logged,) = run.log.call_args.args
    assert {line[0] for line in logged["test/rows"].data} == set(range(5))
    assert 0 < logged["test/y,uniform,eps=0.001/coverage"] <= 1


class Learner(Module):
    def training_step(self, batch, batch_idx):
        return 0 * sum(parameter.sum() for parameter in self.parameters())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def test_watching_counts_optimiser_steps_under_accumulation(chain, chain_table, tmp_path):
    rows, logger = Rows.of(chain.variables, chain_table.head(20)), CSVLogger(tmp_path)
    callback = Effectiveness(chain, watch=rows, every=2)
    options = {"accumulate_grad_batches": 3, "max_steps": 4, "enable_checkpointing": False}
    trainer = pl.Trainer(callbacks=[callback], logger=logger, accelerator="cpu", **options)
    trainer.fit(Learner(chain), [torch.zeros(1)] * 12)
    assert pd.read_csv(f"{logger.log_dir}/metrics.csv")["step"].tolist() == [2, 4]
