import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

import lightning_ncf as ncf
from lightning_ncf.callbacks import Composition, Effectiveness, Realism, Reversibility
from lightning_ncf.cli import main
from lightning_ncf.data_modules import CausalDataModule, Rows
from lightning_ncf.data_modules.morphomnist.files import read_split
from lightning_ncf.data_modules.morphomnist.morphology import measure_all
from lightning_ncf.metrics.realism import frechet_distance
from lightning_ncf.metrics.targets import draw_targets
from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Variable
from lightning_ncf.training.testing import Tester as Module

QUIET = ["wandb.mode=disabled", "trainer.progress=false"]


def in_own_trainer(callback, digits, tmp_path, batch_size=64):
    images, table = read_split(digits, "t10k")
    rows = Rows.of(callback.model.variables, table, torch.tensor(images)[:, None])
    trainer = pl.Trainer(callbacks=[callback], default_root_dir=tmp_path, accelerator="cpu")
    data = CausalDataModule(test=rows, evaluation_batch_size=batch_size)
    trainer.test(Module(callback.model), datamodule=data)
    return callback.results


def error(results, subset, method, name):
    return results.metrics["queries"][0]["errors"][subset][method][name]["mean"]


def test_metrics_are_means_of_the_table_on_the_same_rows(digit_run):
    rows = pd.read_parquet(digit_run / "evaluation" / "rows.parquet")
    query = json.loads((digit_run / "evaluation" / "metrics.json").read_text())["queries"][0]
    lines = {method: each.set_index("index") for method, each in rows.groupby("method")}
    moved = lines["natural"]["status"] == "backtracked"
    assert 20 < moved.sum() == query["counts"]["backtracked"] < 70
    assert lines["natural"]["value/intensity"][moved].equals(lines["do"]["value/intensity"][moved])
    for method in ("do", "natural"):
        mean = lines[method]["error/predictor/thickness"][moved].mean()
        assert query["errors"]["backtracked"][method]["predictor/thickness"][
            "mean"
        ] == pytest.approx(mean)
    errors = query["errors"]["answered"]["natural"]
    assert errors["truth/image"]["rows"] <= 40
    assert errors["truth/image"]["mean"] < errors["unchanged/image"]["mean"]


def test_a_moved_checkpoint_alone_gives_the_figures_of_training(digit_run, tmp_path):
    shutil.copy(digit_run / "model.ckpt", tmp_path / "copy.ckpt")
    results = ncf.evaluate(tmp_path / "copy.ckpt", overrides=[*QUIET, "evaluation.batch_size=17"])
    first = pd.read_parquet(digit_run / "evaluation" / "rows.parquet")
    pd.testing.assert_frame_equal(results.rows, first, rtol=1e-9, check_dtype=False)
    assert (tmp_path / "evaluation" / "report.html").is_file()


def test_training_settings_cannot_change_in_an_evaluation(digit_run):
    with pytest.raises(ncf.InputError, match=r"data\.seed cannot be set"):
        ncf.evaluate(digit_run, overrides=["data.seed=1"])


def test_a_generator_that_ignores_the_change_fails(digit_run, digits, tmp_path, monkeypatch):
    model = ncf.load(digit_run)
    honest = in_own_trainer(Effectiveness(model), digits, tmp_path)
    monkeypatch.setattr(
        ImageNode, "generate", lambda node, noise, _: node.mechanism.generate(noise, noise.context)
    )
    lazy = in_own_trainer(Effectiveness(model), digits, tmp_path)
    errors = [error(each, "answered", "natural", "predictor/intensity") for each in (honest, lazy)]
    assert errors[1] > 40 and errors[1] > 3 * errors[0]


def test_the_baseline_solver_runs_in_a_default_trainer(digit_run, digits, tmp_path):
    callback = Effectiveness(ncf.load(digit_run), solver="lagrangian", lagrangian_steps=30)
    results = in_own_trainer(callback, digits, tmp_path)
    counts = results.metrics["queries"][0]["counts"]
    attempts = results.rows[results.rows["method"] == "attempt"]
    assert counts["backtracked"] > 0 and len(attempts) == counts["infeasible"] > 0
    assert (
        results.rows.query("method == 'natural' and status == 'infeasible'")["value/thickness"]
        .isna()
        .all()
    )


def test_each_metric_has_its_own_callback(digit_run, digits, tmp_path):
    model = ncf.load(digit_run)
    real = in_own_trainer(Composition(model), digits, tmp_path).metrics["real"]
    assert real["composition/cycles=10,tau=1"]["mean"] == 0
    assert (
        0 < real["composition/cycles=1,tau=0"]["mean"] < real["composition/cycles=10,tau=0"]["mean"]
    )
    assert (
        0
        < error(
            in_own_trainer(Reversibility(model), digits, tmp_path),
            "answered",
            "do",
            "reversal/image",
        )
        < 20
    )
    realism = in_own_trainer(Realism(model), digits, tmp_path).metrics["queries"][0]["realism"]
    assert realism["natural"]["mean"] > 0 and realism["natural"]["interval"] > 0


def test_the_report_is_self_contained(digit_run):
    page = (digit_run / "evaluation" / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]{0,30})', page)
    assert len(sources) > 30 and all(source.startswith("data:image/png") for source in sources)
    assert "Coverage" in page and "own error" in page and "Model check" in page
    assert str(digit_run.parent.parent) not in page


def test_images_take_a_change_through_python_and_the_command_line(digit_run, digits, tmp_path):
    images, table = read_split(digits, "t10k")
    rows, model = table.head(8).assign(image=list(images[:8])), ncf.load(digit_run)
    answer = model.counterfactual(rows, {"intensity": [110] * 7 + [255]})
    assert answer.images.shape == (8, 28, 28, 1) and answer.images.dtype == np.uint8
    assert answer.status[7] == "infeasible" and not answer.images[7].any()
    assert np.abs(measure_all(answer.images[:7, ..., 0], workers=1)[1] - 110).mean() < 20
    assert np.array_equal(
        model.counterfactual(rows, {"digit": rows["digit"]}).images[..., 0], images[:8]
    )
    assert answer.image_uncertainty(3)[:7].max() > 0
    assert np.abs(answer.image_effects()["total"][:7]).max() > 10

    for i in range(8):
        Image.fromarray(images[i]).save(tmp_path / f"{i}.png")
    rows.assign(image=[f"{i}.png" for i in range(8)]).to_csv(tmp_path / "rows.csv", index=False)
    command = [
        "query",
        str(digit_run),
        "--rows",
        str(tmp_path / "rows.csv"),
        "--change",
        "intensity=110",
    ]
    assert main([*command, "--out", str(tmp_path / "out")]) == 0
    first = pd.read_csv(tmp_path / "out" / "answers.csv")["image"][0]
    assert (
        np.abs(
            np.asarray(Image.open(tmp_path / "out" / first), int) - answer.images[0, ..., 0]
        ).max()
        <= 1
    )


def test_frechet_distance_of_two_gaussians():
    first = np.random.default_rng(0).normal(size=(50_000, 3))
    assert frechet_distance(first, 2 * first + 1) == pytest.approx(3 + 3, abs=0.1)
    assert frechet_distance(first, first) == pytest.approx(0, abs=1e-9)


def test_targets_are_what_their_names_say():
    column = torch.linspace(0, 1, 1000, dtype=torch.float64) ** 3
    random = RowRandom.of(np.arange(1000), 0)

    def draw(kind):
        return draw_targets(kind, Variable(name="v"), column, column, random)

    assert draw("uniform").mean() == pytest.approx(0.5, abs=0.03)
    assert draw("data").mean() == pytest.approx(0.25, abs=0.03)
    assert torch.isin(draw("distant"), column).all()
    assert ((draw("distant") * 10).floor() != (column * 10).floor()).all()
