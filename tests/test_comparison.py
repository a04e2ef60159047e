import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_ncf as ncf
from lightning_ncf.cli import main
from lightning_ncf.metrics.comparison import compare
from lightning_ncf.metrics.results import Results
from lightning_ncf.metrics.summary import scalars, summarise

QUIET = ["wandb.mode=disabled", "trainer.progress=false"]
NAME = "<b>y"


def made_up(errors):
    """Natural's errors per row; NaN is a row that it gave up on."""
    keys = {"index": range(len(errors)), "change": "y", "targets": "uniform", "eps": 0.1}
    status = np.where(np.isnan(errors), "infeasible", "backtracked")
    lines = [
        keys | {"method": "do", "status": "unnatural", "error/truth/z": 9.0},
        keys | {"method": "natural", "status": status, "error/truth/z": errors, "distance": 1.0},
    ]
    rows = pd.concat(map(pd.DataFrame, lines), ignore_index=True)
    return Results(rows, summarise(rows, [("y",)]), {})


def test_a_model_that_gives_up_on_hard_rows_does_not_look_better():
    table = compare(
        {
            ("brave", 0): made_up([1, 3, 100]),
            ("brave", 1): made_up([4, 100, 100]),
            ("shy", 0): made_up([2, 4, np.nan]),
            ("shy", 1): made_up([5, np.nan, np.nan]),
        }
    ).table.query("method == 'natural'")
    errors = table.query("subset == 'answered' and metric == 'truth/z'").set_index("model")
    assert errors["mean"].to_dict() == {"brave": 3, "shy": 4}
    assert np.allclose(errors["spread"], 2**0.5) and (errors["rows"] == 1.5).all()
    assert table.query("metric == 'coverage'")["mean"].tolist() == [1, 0.5]


@pytest.fixture(scope="module")
def runs(chain_table, tmp_path_factory):
    """Two models of one table, and one of another split of it."""
    folder = tmp_path_factory.mktemp("compared")
    chain_table.head(300).rename(columns={"y": NAME}).to_csv(folder / "t.csv", index=False)
    (folder / "c.yaml").write_text(f"data: {{table: t.csv}}\ngraph: ['x -> {NAME} -> z']")
    for name, key in (("=a", "seed=0"), ("<i>b", "seed=7"), ("split", "data.seed=1")):
        settings = [*QUIET, "trainer.max_steps=2", f"evaluation.change=['{NAME}']", key]
        ncf.train(folder / "c.yaml", folder / name, settings)
    return folder


def test_models_values_of_eps_and_seeds_make_one_table_and_page(runs, capsys):
    models, settings = [str(runs / "=a"), str(runs / "<i>b")], ["evaluation.eps=[1e-3,0.1]", *QUIET]
    assert main(["evaluate", *models, "seed=[3,4]", *settings]) == 0
    folder = runs / "=a" / "comparison"
    table = pd.read_csv(folder / "comparison.csv")
    assert set(table["model"]) == {"'=a", "<i>b"} and set(table["eps"]) == {1e-3, 0.1}

    # Each evaluation is what the model gives alone, and every model gets the same targets.
    alone = ncf.evaluate(models[1], overrides=["seed=4", *settings]).rows
    rows = {
        (model, seed): pd.read_parquet(folder / f"model-{model}" / f"seed-{seed}" / "rows.parquet")
        for model in (1, 2)
        for seed in (3, 4)
    }
    pd.testing.assert_frame_equal(rows[2, 4], alone, check_dtype=False)
    asked = {
        key: each.query("method == 'do'")[f"value/{NAME}"].tolist() for key, each in rows.items()
    }
    assert asked[1, 4] == asked[2, 4] != asked[2, 3]
    shares = [
        (rows[2, seed].query("method == 'natural' and eps == 0.1")["status"] != "infeasible").mean()
        for seed in (3, 4)
    ]
    line = table.query("model == '<i>b' and eps == 0.1 and method == 'natural'").iloc[0]
    assert line["metric"] == "coverage" and 0 < line["mean"] < 1
    assert [line["mean"], line["spread"]] == pytest.approx(
        [np.mean(shares), np.std(shares, ddof=1)]
    )

    page = (folder / "report.html").read_text()
    assert "&lt;i&gt;b" in page and "<i>" not in page and "<b>" not in page and "±" in page
    assert str(runs) not in page and "coverage" in capsys.readouterr().out
    assert main(["evaluate", *models, "--out", str(folder)]) == 1


@pytest.mark.parametrize(
    ("other", "setting", "message"),
    [
        ("split", "seed=0", "=a and split have different test rows"),
        ("=a/model.ckpt", "seed=0", "given twice"),
        ("<i>b", "seed=[1,1]", "same seed twice"),
        (Path(__file__).parent / "stored/v1/mixed.ckpt", "seed=0", "cannot be compared"),
    ],
)
def test_an_unfair_comparison_is_refused_before_it_starts(runs, tmp_path, other, setting, message):
    with pytest.raises(ncf.InputError, match=message):
        ncf.evaluate([runs / "=a", runs / other], tmp_path / "out", [setting])
    assert not (tmp_path / "out").exists()


def test_one_judge_reads_every_model(digit_run, tmp_path):
    model = ncf.load(digit_run)
    with torch.no_grad():
        for parameter in model.image.judge.parameters():
            parameter.zero_()
    model.save(tmp_path / "blind.ckpt")
    shutil.copy(digit_run / "model.ckpt", tmp_path / "sound.ckpt")
    files = [tmp_path / "sound.ckpt", tmp_path / "blind.ckpt"]
    found = ncf.evaluate(files, overrides=[*QUIET, "evaluation.max_rows=7"]).results
    sound, blind = (scalars(found[file.name, 0].metrics) for file in files)
    assert sound == blind and sound["real/predictor/intensity"] < 20
