"""Files that released versions wrote. They are never regenerated: a new format adds a folder."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import lightning_ncf as ncf
from lightning_ncf.data_modules.morphomnist.files import read_split

V1, V2 = (Path(__file__).parent / "stored" / name for name in ("v1", "v2"))


def test_a_version_1_model_gives_its_answers():
    rows, expected = pd.read_csv(V1 / "rows.csv"), pd.read_csv(V1 / "answers.csv")
    images = [(min(255, 50 * size) * np.eye(8)).astype(np.uint8) for size in rows["size"]]
    answer = ncf.load(V1 / "mixed.ckpt").counterfactual(
        rows.assign(image=images), {"x": 12.0}, "do"
    )
    pd.testing.assert_frame_equal(answer.values[rows.columns], expected[rows.columns], rtol=1e-6)
    assert np.allclose(answer.images.mean(axis=(1, 2, 3)), expected["brightness"], atol=0.2)


def test_a_version_1_run_folder_is_finished_without_training(tmp_path, caplog):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    settings = ["wandb.mode=disabled", "trainer.progress=false", "mechanisms.hidden=8"]
    with caplog.at_level("INFO", "lightning_ncf"):
        ncf.train("toy2", run, settings)
    assert "of stage attributes, which is done" in caplog.text
    assert (run / "evaluation" / "report.html").is_file()


def test_a_version_2_model_gives_its_answers():
    images, table = read_split(V1 / "half_finished" / "data", "t10k")
    expected = pd.read_csv(V2 / "answers.csv")
    answer = ncf.load(V2 / "model.ckpt").counterfactual(
        table.assign(image=list(images)), {"thickness": 3.0}, "do"
    )
    assert np.allclose(answer.values[table.columns], expected[table.columns], rtol=1e-6)
    assert np.allclose(answer.images.mean(axis=(1, 2, 3)), expected["brightness"], atol=0.2)


def test_a_stopped_version_2_run_resumes(tmp_path, caplog, capsys):
    run = shutil.copytree(V2 / "run", tmp_path / "run")
    with caplog.at_level("INFO", "lightning_ncf"):
        ncf.train(run / "config.yaml", run, ["trainer.progress=true"])
    assert "25/40" in capsys.readouterr().out
    assert "step 25 of stage attributes" in caplog.text
    assert ncf.info(run)["steps"] == {"attributes": 40}


def test_version_1_levels_are_used_as_they_were_fitted():
    data = pd.DataFrame({"income": np.arange(60), "job": ["clerk", "nurse"] * 30})
    advice = ncf.explain(
        lambda rows: expit(rows["income"].to_numpy() / 5 - 8),
        data[:2],
        data,
        fixed="job",
        fitted_levels=V1.parent / "levels-v1.ckpt",
    )
    assert np.allclose(advice.levels.summary()["median"], [52.0666, 47.2662, 51.5269], atol=1e-3)
    assert advice.options["income"].tolist() == [40, 40]
