"""Variables and categories named like HTML, mathtext or formulas, through every command."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup

import lightning_ncf as ncf
from lightning_ncf.cli import main
from lightning_ncf.report.figures import figure_uri
from lightning_ncf.tables import read_table

# As mathtext, each of these fails to parse.
KIND, DOSE, EFFECT = '=A1&"<script>x</script>"', r"$\bad{$ <img src=x>", "@SUM(1)+{{7*191}} $^$"
LEVELS = ["=1+1", "-2+3", r'"><script>$\bad$</script>', "+x $_$"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("names"), np.random.default_rng(0)
    codes = rng.integers(len(LEVELS), size=600)
    dose = codes + 0.3 * rng.normal(size=len(codes))
    table = pd.DataFrame({KIND: np.take(LEVELS, codes), DOSE: dose, "=note": "=2+2"})
    table[EFFECT] = dose + rng.normal(size=len(codes))
    table.to_csv(folder / "table.csv", index=False)
    table[:20].to_csv(folder / "rows.csv", index=False)
    config = {
        "data": {"table": "table.csv"},
        "graph": [[KIND, DOSE], [DOSE, EFFECT]],
        "trainer": {"max_steps": 40, "progress": False},
        "wandb": {"mode": "disabled"},
        "evaluation": {"change": [KIND, DOSE, EFFECT], "max_rows": 40},
    }
    (folder / "c.yaml").write_text(yaml.safe_dump(config))
    run = str(folder / "run")
    assert main(["train", str(folder / "c.yaml"), "--out", run]) == 0
    assert main(["evaluate", run, "--out", str(folder / "again"), "wandb.mode=disabled"]) == 0
    query = ["query", run, "--rows", str(folder / "rows.csv"), "--change"]
    assert main([*query, f"{DOSE}+=2", "--out", str(folder / "shifted")]) == 0
    assert main([*query, f"{KIND}==1+1", "--out", str(folder / "set")]) == 0
    return folder


@pytest.mark.parametrize("place", ["run/evaluation", "again"])
def test_in_a_report(folder, place):
    page = BeautifulSoup((folder / place / "report.html").read_text("utf-8"), "html.parser")
    assert not page.find("script") and not page.find("img", src="x")
    assert all(name in page.get_text() for name in (KIND, DOSE, EFFECT, LEVELS[2]))


def test_in_every_csv_file(folder):
    written = list(folder.glob("*/**/*.csv"))
    assert len(written) >= 2
    for path in written:
        with path.open(newline="", encoding="utf-8") as file:
            cells = [cell for line in csv.reader(file) for cell in line]
        assert not [cell for cell in cells if re.match(r"\s*([=+@]|-(?![\d.e+-]+$)|-2\+)", cell)]
    answers = read_table(folder / "set" / "answers.csv")
    assert set(answers[KIND]) == {"=1+1"} and set(answers["=note"]) == {"=2+2"}


def test_in_a_plot(folder):
    answer = ncf.load(folder / "run").counterfactual(read_table(folder / "rows.csv"), {DOSE: 3})
    figure = answer.plot(KIND, DOSE).figure
    figure_uri(figure)
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == sorted(LEVELS)
