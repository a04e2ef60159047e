import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lightning_ncf as ncf
from lightning_ncf.cli import main

QUIET = ["wandb.mode=disabled", "trainer.progress=false"]
SOIL = "<i>soil</i>"


def plants(rows=1200):
    rng = np.random.default_rng(0)
    water, soil = rng.uniform(0, 50, rows), rng.choice(["=clay", "sand"], rows)
    height = 10 + 0.5 * water + 4 * (soil == "sand") + rng.normal(size=rows)
    return pd.DataFrame(
        {"id": [f"{i:04}" for i in range(rows)], "water": water, SOIL: soil, "height": height}
    )


def train(folder, graph, table):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "plants.csv", index=False)
    (folder / "c.yaml").write_text(json.dumps({"data": {"table": "plants.csv"}, "graph": graph}))
    assert main(["train", str(folder / "c.yaml"), "--out", str(folder / "run"), *QUIET]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("plants"), ["water -> height", f"{SOIL} -> height"], plants()
    )


def query(run, folder, table, *arguments):
    table.to_csv(folder / "rows.csv", index=False)
    return main(
        [
            "query",
            str(run),
            "--rows",
            str(folder / "rows.csv"),
            "--out",
            str(folder / "out"),
            *arguments,
        ]
    )


@pytest.mark.parametrize(
    ("change", "water"),
    [
        ("water=20", lambda t: 20),
        ("water+=2", lambda t: t["water"] + 2),
        ("water=@goal", lambda t: t["goal"]),
    ],
)
def test_answers_come_in_order_with_other_columns(run, tmp_path, change, water):
    rows = plants().head(6).assign(goal=np.arange(6.0))
    assert query(run, tmp_path, rows, "--change", change, "method=do") == 0
    answers = pd.read_csv(tmp_path / "out" / "answers.csv", dtype={"id": str})
    assert list(answers.columns[:6]) == [*rows.columns, "status"]
    assert answers["id"].equals(rows["id"]) and np.allclose(answers["water"], water(rows))
    assert np.allclose(
        answers["height"], rows["height"] + 0.5 * (water(rows) - rows["water"]), atol=0.4
    )
    assert "'=clay" in set(answers[SOIL])


def test_an_unseen_category_names_its_file_row_and_column(run, tmp_path, capsys):
    rows = plants().head(3)
    rows.loc[1, SOIL] = "peat"
    assert query(run, tmp_path, rows, "--change", "water=3") == 1
    assert f"rows.csv: Row 2, column '{SOIL}': 'peat'" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_query_imports_no_lightning(run, tmp_path):
    plants().head(2).to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["query", str(run), "--rows", "rows.csv", "--change", "height=30", "--out", "out"]
    code = "import sys\nfrom lightning_ncf.cli import main\n"
    code += f"sys.exit(main({arguments}) or 'pytorch_lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_names_stay_text_in_the_report(run):
    page = (run / "evaluation" / "report.html").read_text()
    assert "&lt;i&gt;soil" in page and SOIL not in page


def test_a_missing_edge_and_empty_cells_are_reported(tmp_path, capsys):
    table = plants()
    table.loc[::20, "water"] = np.nan
    run = train(tmp_path, ["water -> height", SOIL], table)
    printed = capsys.readouterr().out
    assert "empty cells" in printed and "test rows have an empty cell" in printed
    assert f"The noise of height depends on {SOIL}" in printed

    table[::-1].to_csv(tmp_path / "plants.csv", index=False)
    with pytest.raises(ncf.InputError, match="not the table that the model was trained on"):
        ncf.evaluate(run, overrides=QUIET)


def test_toy1_beats_do_on_the_same_rows(tmp_path):
    ncf.train("toy1", tmp_path, QUIET)
    query = json.loads((tmp_path / "evaluation" / "metrics.json").read_text())["queries"][0]
    errors = {name: each["truth/n3"]["mean"] for name, each in query["errors"]["answered"].items()}
    assert query["coverage"]["natural"] > 0.98
    assert errors["natural"] < min(0.114 / 2, errors["do"] / 2)
