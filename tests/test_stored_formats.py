"""Files that released versions wrote. They are never regenerated: a new format adds a folder."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import lightning_ncf as ncf

V1 = Path(__file__).parent / "stored" / "v1"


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
